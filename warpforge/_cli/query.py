"""`warpforge query`."""

import enum
import sys
from typing import Annotated

import typer

from warpforge._cli.arguments import TracePath, open_trace


class Format(enum.StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def query(
    trace: TracePath,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="DuckDB SQL over tables and views.")],
    output_format: Annotated[
        Format, typer.Option("--format", help="json prints one array of objects.")
    ] = Format.table,
) -> None:
    """Run SQL over a trace.

    The table format shows up to 1,000 rows. In CSV, text that a spreadsheet would take for a
    formula gets a leading apostrophe; JSON gives every value exactly.
    """
    from warpforge._cli import query_output

    with open_trace(trace) as opened, opened._stream(sql) as batches:
        if not batches.schema.names and output_format is not Format.json:
            return
        if output_format is Format.table:
            query_output.print_table(batches)
        else:
            write = (
                query_output.write_csv if output_format is Format.csv else query_output.write_json
            )
            write(batches, sys.stdout.buffer)
