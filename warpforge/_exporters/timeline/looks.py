"""How the rows of each table appear: their row in the timeline, label and arguments."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warpforge._exporters import counted, end_to_end, wire
from warpforge._exporters.timeline.items import EXTERNAL_ID, Look, Value
from warpforge._exporters.timeline.reading import numbers
from warpforge._journal.columns import Array

Row = dict[str, Any]


def text(value: str) -> str:
    """Perfetto cuts a string at a NUL, and neither format can hold half of a surrogate pair."""
    return value.replace("\0", "\\x00").encode("utf-8", "backslashreplace").decode()


def _value(value: object) -> Value:
    if isinstance(value, str):
        return text(value)
    if isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    return text(json.dumps(value, ensure_ascii=False))


def look(category: str, label: str | None, number: str | None = None, **arguments: object) -> Look:
    known = {name: _value(value) for name, value in arguments.items() if value is not None}
    return Look(category, text(label or "(no name)"), known, number)


def _with_attributes(plain: Look, attributes: str | None) -> Look:
    if attributes is None:
        return plain
    try:
        given = {text(key): _value(value) for key, value in json.loads(attributes).items()}
    except (ValueError, AttributeError, RecursionError):
        given = {"attributes": text(attributes)}
    ours = {"", plain.number, *plain.arguments}
    given = {f"attribute {key}" if key in ours else key: value for key, value in given.items()}
    return plain._replace(arguments=given | plain.arguments)


def _span(row: Row) -> Look:
    plain = look(
        "span",
        row["name"],
        "span_id",
        state=None if row["state"] == "ended" else row["state"],
        error=row["error"],
        source=None if row["source"] == "python" else row["source"],
        gpu_seen=None if row["gpu_seen"] == "full" else row["gpu_seen"],
        otel_trace_id=row["otel_trace_id"],
        otel_span_id=row["otel_span_id"],
    )
    return _with_attributes(plain, row["attributes"])


def _log(row: Row) -> Look:
    plain = look("log", row["message"], level=row["level"], source=row["source"])
    return _with_attributes(plain, row["attributes"])


def _call(row: Row) -> Look:
    category = "launch" if row["category"] in ("launch", "graph_launch", "copy") else "call"
    if row["state"] in (None, "confirmed"):
        return look(category, row["name"])
    label = f"{row['name'] or 'call'} ({row['state']})"
    details = {"kernel": row["kernel_name"], "result": row["result"] or None}
    return look(category, label, state=row["state"], **details)


def _shape(row: Row) -> Iterator[str]:
    """An imported kernel can lack any part."""
    for part in ("grid", "block"):
        if sizes := [str(size) for axis in "xyz" if (size := row[f"{part}_{axis}"]) is not None]:
            yield f"{part} {'×'.join(sizes)}"
    if row["registers_per_thread"] is not None:
        yield f"{row['registers_per_thread']} registers"
    shared = row["static_shared_bytes"], row["dynamic_shared_bytes"]
    if shared[0] is not None or shared[1]:
        yield f"{sum(filter(None, shared))} B shared"


def _kernel(row: Row) -> Look:
    """The full name and the shape share one argument, as each costs every kernel seven bytes."""
    full = row["name"] or "(no name)"
    if shape := ", ".join(_shape(row)):
        full = f"{shape}: {full}"
    label = row["short_name"] or row["name"]
    timing = None if row["timing"] == "device" else row["timing"]
    kernel = None if full == label else full
    return look(
        "kernel", label, "kernel_id", kernel=kernel, timing=timing, graph_id=row["graph_id"]
    )


def _copy(row: Row) -> Look:
    direction, source = row["direction"] or "", row["source_memory"]
    if direction == "memset":
        return look("memset", "Memset", "size_bytes", graph_id=row["graph_id"])
    label = f"Copy {direction.replace('_', ' ')}".strip()
    memory = source and f"{source} to {row['destination_memory'] or 'unknown'}"
    return look("copy", label, "size_bytes", memory=memory, graph_id=row["graph_id"])


def _unsized_copy(row: Row) -> Look:
    return _copy(row)._replace(number="copy_id")


class RowName(NamedTuple):
    text: str
    gpu: str | None = None


def _thread(suffix: str) -> Callable[[Row], RowName]:
    return lambda row: RowName(f"CPU thread {row['thread_id'] or '(unknown)'}{suffix}")


def _stream(row: Row) -> RowName:
    if row.get("backend") == "cpu":
        return RowName("Kernels on the CPU")
    if "simulated" in (row.get("timing"), row.get("copy_timing")):
        return RowName(f"Simulator {row['device']}, in the host's wall time")
    gpu = f"GPU {row['device']}"
    if row.get("timing") == end_to_end.TIMING:
        return RowName(f"{gpu}, laid end to end as the starts are unknown")
    return RowName(gpu if row["stream"] is None else f"{gpu} stream {row['stream']}", gpu)


@dataclass(frozen=True)
class Appearance:
    """Each function is called once for each distinct value of its columns.

    Perfetto sorts a process's rows by name, so the names put spans over calls over device work.
    """

    row_name: Callable[[Row], RowName]
    row_columns: str
    look: Callable[[Row], Look]
    look_columns: str
    number_columns: dict[str, str]  # By what the layout calls them.
    has_external_ids: bool = False

    @property
    def columns(self) -> list[str]:
        return [
            *self.row_columns.split(),
            *self.look_columns.split(),
            *self.number_columns.values(),
            *[EXTERNAL_ID] * self.has_external_ids,
        ]


APPEARANCES = {
    "spans": Appearance(
        _thread(""),
        "thread_id",
        _span,
        "name state error source attributes otel_trace_id otel_span_id gpu_seen",
        {"number": "span_id", "parent": "parent_id"},
    ),
    "logs": Appearance(
        _thread(" events"), "thread_id", _log, "message level source attributes", {}
    ),
    "api_calls": Appearance(
        _thread(" calls"),
        "thread_id",
        _call,
        "name category state kernel_name result",
        {"call": "correlation_id"},
        has_external_ids=True,
    ),
    "kernels": Appearance(
        _stream,
        "backend device stream timing",
        _kernel,
        "name short_name timing graph_id grid_x grid_y grid_z block_x block_y block_z "
        "registers_per_thread static_shared_bytes dynamic_shared_bytes",
        {"number": "kernel_id", "call": "correlation_id"},
        has_external_ids=True,
    ),
    "copies": Appearance(
        _stream,
        "device stream copy_timing",
        _copy,
        "direction source_memory destination_memory graph_id",
        {"number": "size_bytes", "call": "correlation_id"},
        has_external_ids=True,
    ),
}
UNSIZED_COPIES = replace(
    APPEARANCES["copies"],
    look=_unsized_copy,
    number_columns={"number": "copy_id", "call": "correlation_id"},
)


def counted_kernels(counters: dict[int, dict[str, float]]) -> Appearance:
    """Each has a look of its own, with its counters. The category is not that of other kernels."""

    def with_counters(row: Row) -> Look:
        plain = _kernel(row | {"short_name": counted.label(row["short_name"])})
        own = {text(name): _value(n) for name, n in counters.get(row["kernel_id"], {}).items()}
        return plain._replace(category="counted kernel", arguments=own | plain.arguments)

    kernels = APPEARANCES["kernels"]
    return replace(kernels, look=with_counters, look_columns=f"{kernels.look_columns} kernel_id")


def simulated_kernels(counters: dict[int, dict[str, float]]) -> Appearance:
    """A slice is as long as the simulator took, so its label says the cycles."""

    def with_counters(row: Row) -> Look:
        plain, counts = _kernel(row), counters.get(row["kernel_id"], {})
        own = {
            text(name): _value(round(n) if math.isfinite(n) else n) for name, n in counts.items()
        }
        cycles = own.get("cycles (cycle)")
        label = f"{plain.label}: {cycles:,} cycles" if isinstance(cycles, int) else plain.label
        arguments = own | plain.arguments
        return plain._replace(category="simulated kernel", label=label, arguments=arguments)

    kernels = APPEARANCES["kernels"]
    return replace(kernels, look=with_counters, look_columns=f"{kernels.look_columns} kernel_id")


def _kinds(columns: list[Array]) -> tuple[Array, int]:
    """Numbers the distinct rows of `columns` by a 64-bit hash, and says how many there are."""
    hashes = np.zeros(len(columns[0]), "i8")
    for values in columns:
        hashes ^= values
        hashes *= 0x5851F42D4C957F2D
        hashes ^= (hashes.view("u8") >> 29).view("i8")
    keys = pa.Array.from_buffers(pa.int64(), len(hashes), [None, pa.py_buffer(hashes)])
    encoded = pc.dictionary_encode(keys)
    indices = np.frombuffer(encoded.indices.buffers()[1], "i4", len(hashes))
    return indices.astype("i8"), len(encoded.dictionary)


def distinct(rows: pa.Table, columns: Sequence[str]) -> tuple[Array, list[Row]]:
    """For each row an index into the distinct values of `columns`, and those values."""
    known = (numbers(rows, name) for name in columns if rows[name].null_count < len(rows))
    varying = [values for values in known if values.min() != values.max()]
    indices, count = _kinds(varying) if varying else (np.zeros(len(rows), "i8"), 1)
    examples = np.empty(count, "i8")
    examples[indices] = np.arange(len(rows))
    lists = [
        (c.cast(pa.large_string()) if pa.types.is_dictionary(c.type) else c).to_pylist()
        for c in wire.take(rows.select(columns), examples).columns
    ]
    return indices, [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]
