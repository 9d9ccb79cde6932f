"""Launches whose counters a recording read. They ran alone, so their times are not typical.

They get a name of their own, which keeps them out of whatever a viewer sums up by name. The kernels
of an imported profile are all alike, and stay as they are. Simulated kernels, whose times are the
simulator's, are named apart in the same way.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from warpforge._exporters.columns import numbers
from warpforge._journal.columns import Array
from warpforge._store.arrays import labels

TIMING = "serialized"


def label(short_name: str | None) -> str:
    return f"{short_name or 'unnamed kernel'} (serialised)"


def among(timings: pa.Array, timing: str = TIMING) -> Array | None:
    """Which of a recording's kernels they are. None for none, which is quick to tell."""
    names = timings.dictionary.to_pylist()
    if timing not in names:
        return None
    chosen: Array = numbers(timings, -1) == np.int32(names.index(timing))
    return chosen if chosen.any() else None


def simulated_label(short_name: str | None) -> str:
    return f"{short_name or 'unnamed kernel'} (simulated)"


def relabelled(
    kernels: pa.RecordBatch, chosen: Array, label: Callable[[str | None], str] = label
) -> pa.RecordBatch:
    """With their `short_name` marked."""
    names = [*kernels["short_name"].dictionary.to_pylist(), None]
    codes = numbers(kernels["short_name"], len(names) - 1) + len(names) * chosen
    place = kernels.schema.get_field_index("short_name")
    return kernels.set_column(place, "short_name", labels(codes, [*names, *map(label, names)]))
