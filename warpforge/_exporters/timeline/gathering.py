"""Runs of rows from the tables, as columns of numbers that index looks and row names."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from warpforge._exporters import counted, wire
from warpforge._exporters.timeline import looks, reading
from warpforge._exporters.timeline.gauges import KernelCounters
from warpforge._exporters.timeline.items import EXTERNAL_ID, Look
from warpforge._exporters.timeline.looks import APPEARANCES, RowName
from warpforge._journal.columns import Columns

Runs = list[tuple[str, pa.Table]]
_WITH_COUNTERS = {counted.TIMING: looks.counted_kernels, "simulated": looks.simulated_kernels}


def _appearances(
    runs: Runs, counters: KernelCounters | None
) -> Iterator[tuple[str, looks.Appearance, pa.Table]]:
    for table, rows in runs:
        if table == "copies" and rows["size_bytes"].null_count:
            sized = rows["size_bytes"].is_valid()
            yield table, looks.UNSIZED_COPIES, rows.filter(rows["size_bytes"].is_null())
            rows = rows.filter(sized)
        for timing, appearance in _WITH_COUNTERS.items():
            if table != "kernels" or not counters or not len(rows):
                break
            if (chosen := counted.among(rows["timing"].combine_chunks(), timing)) is not None:
                own, rows = (wire.take(rows, np.flatnonzero(side)) for side in (chosen, ~chosen))
                yield table, appearance(counters.arguments(reading.numbers(own, "kernel_id"))), own
        if len(rows):
            yield table, APPEARANCES[table], rows


def gather(
    runs: Runs, counters: KernelCounters | None = None
) -> tuple[Columns, list[Look], list[RowName]]:
    """Runs of rows as one, in order of time; and the looks and row names that it indexes.

    With `counters`, serialised kernels are launches that a recording counted.
    """
    external = any(
        APPEARANCES[table].has_external_ids and rows[EXTERNAL_ID].null_count < len(rows)
        for table, rows in runs
    )
    pieces, all_looks, names = [], list[Look](), dict[RowName, int]()
    for table, appearance, rows in _appearances(runs, counters):
        look, distinct = looks.distinct(rows, appearance.look_columns.split())
        name, places = looks.distinct(rows, appearance.row_columns.split())
        named = [names.setdefault(appearance.row_name(row), len(names)) for row in places]
        piece = {key: reading.numbers(rows, c) for key, c in appearance.number_columns.items()}
        piece["start"], piece["end"] = reading.times(table, rows)
        piece |= {"look": look + len(all_looks), "name": np.array(named)[name]}
        if external:
            piece[EXTERNAL_ID] = reading.numbers(rows, EXTERNAL_ID)
        pieces.append(Columns(piece))
        all_looks += map(appearance.look, distinct)
    merged = functools.reduce(Columns.followed_by, pieces)
    if len(pieces) > 1:
        merged = merged.take(np.argsort(merged["start"], kind="stable"))
    return merged, all_looks, list(names)
