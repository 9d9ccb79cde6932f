"""A query's result as a table, CSV or JSON. The last two go batch by batch, in flat memory."""

import sys
from collections.abc import Iterator
from typing import BinaryIO

import duckdb
import pyarrow as pa
from rich import box
from rich.cells import cell_len
from rich.table import Table

from warpforge._cli.terminal import console, plain, printable, say

_MOST_TABLE_ROWS = 1000
_NARROWEST_TEXT = 32
# Characters that a terminal would obey. JSON escapes the first range by itself.
_CONTROLS = {*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)}
_ESCAPES = {point: f"\\u{point:04x}" for point in _CONTROLS - {ord("\n")}}


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _rendered(batches: pa.RecordBatchReader, select: str) -> Iterator[pa.Table]:
    """DuckDB does the formatting, a column at a time. It knows the columns as c0, c1 and so on."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        names = [f"c{index}" for index in range(len(batches.schema))]
        for batch in batches:
            if batch.num_rows:
                database.register("batch", pa.Table.from_batches([batch]).rename_columns(names))
                yield database.sql(f"select {select} from batch").to_arrow_table()


def _lines(batches: pa.RecordBatchReader, line: str, separator: str) -> Iterator[str]:
    for rendered in _rendered(batches, line):
        yield separator.join(rendered.column(0).to_pylist())


def write_json(batches: pa.RecordBatchReader, out: BinaryIO) -> None:
    pairs, taken = [], set[str]()
    for index, field in enumerate(batches.schema):
        name, value = field.name, f"c{index}"
        while name in taken:
            name += "_"
        taken.add(name)
        if pa.types.is_floating(field.type):  # JSON has no NaN or infinity.
            value = f"if(isfinite({value}), {value}, null)"
        elif pa.types.is_decimal(field.type):  # As a sum of integers is: a double would round it.
            value = f"{value}::varchar::json"
        pairs.append(f"{_quoted(name)}, {value}")
    opening = "["
    for text in _lines(batches, f"json_object({', '.join(pairs)})::varchar", ",\n"):
        out.write((opening + (text if text.isascii() else text.translate(_ESCAPES))).encode())
        opening = ",\n"
    out.write(b"[]\n" if opening == "[" else b"]\n")


def _csv_cell(value: str, kind: pa.DataType) -> str:
    text = f"{value}::varchar"
    if _is_number(kind):
        return f"coalesce({text}, '')"
    # A spreadsheet would run these as formulas; with an apostrophe they stay text.
    text = rf"regexp_replace({text}, '^([=+\-@\t\r])', '''\1')"
    quoted = f"""'"' || replace({text}, '"', '""') || '"'"""
    return rf"""coalesce(if(regexp_matches({text}, '^$|[",\r\n]'), {quoted}, {text}), '')"""


def write_csv(batches: pa.RecordBatchReader, out: BinaryIO) -> None:
    def lines(reader: pa.RecordBatchReader) -> Iterator[str]:
        cells = [_csv_cell(f"c{index}", field.type) for index, field in enumerate(reader.schema)]
        return _lines(reader, f"concat_ws(',', {', '.join(cells)})", "\n")

    names = batches.schema.names
    header = pa.record_batch([[name] for name in names], names=names)
    for reader in (pa.RecordBatchReader.from_batches(header.schema, [header]), batches):
        for text in lines(reader):
            out.write((text.translate(_ESCAPES) if out.isatty() else text).encode() + b"\n")


def print_table(batches: pa.RecordBatchReader) -> None:
    rows: list[tuple[str | None, ...]] = []
    for rendered in _rendered(batches, "columns(*)::varchar"):
        head = rendered.slice(0, _MOST_TABLE_ROWS + 1 - len(rows))
        rows += zip(*(column.to_pylist() for column in head.columns), strict=True)
        if len(rows) > _MOST_TABLE_ROWS:
            break
    out, shown = console(), rows[:_MOST_TABLE_ROWS]
    numeric = [_is_number(field.type) for field in batches.schema]
    widths = [
        max(cell_len(printable("NULL" if cell is None else cell)) for cell in column)
        for column in zip(batches.schema.names, *shown, strict=True)
    ]
    # Long texts give way to the terminal's width, but never a number, and nothing in a pipe.
    while sys.stdout.isatty() and sum(widths) + 3 * len(widths) > out.width:
        longest = max(range(len(widths)), key=lambda index: widths[index] * (not numeric[index]))
        if numeric[longest] or widths[longest] <= _NARROWEST_TEXT:
            break
        widths[longest] -= max(1, widths[longest] // 50)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, width, is_number in zip(batches.schema.names, widths, numeric, strict=True):
        justify = "right" if is_number else "left"
        table.add_column(plain(name), justify=justify, no_wrap=True, width=width)  # type: ignore[arg-type]
    for row in shown:
        table.add_row(*(plain("NULL", "dim") if cell is None else plain(cell) for cell in row))
    out.width = sum(widths) + 3 * len(widths)
    out.print(table)
    if len(rows) > _MOST_TABLE_ROWS:
        say(f"these are the first {_MOST_TABLE_ROWS:,} rows: --format csv or json prints them all")
