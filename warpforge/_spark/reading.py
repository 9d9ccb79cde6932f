"""What an executor runs: it reads parts, checks their hashes, and hands Spark their rows.

This module travels with each task, so executors need pyarrow and not WarpForge. It must import
nothing of ours.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

PROBLEM = "WarpForge on an executor: "


class Part(NamedTuple):
    path: str  # Or its URL.
    sha256: str
    content: bytes | None  # Of a file that only the driver has.
    constants: dict[str, Any]
    hosts: dict[int, str | None] | None  # By process, if its rows are of several.


def _content(part: Part, bucket: Any) -> pa.Buffer:
    if part.content is not None:
        owned = pa.allocate_buffer(len(part.content))  # For the reason that `parts.decode` gives.
        memoryview(owned).cast("B")[:] = part.content
        return owned
    in_bucket = part.path.startswith("s3://")
    try:
        with bucket.open_input_file(part.path[5:]) if in_bucket else pa.OSFile(part.path) as file:
            return file.read_buffer()
    except OSError as error:
        need = "keys of their own for the bucket" if in_bucket else "the folder at the same path"
        raise OSError(
            f"{PROBLEM}cannot read {part.path} ({' '.join(str(error).split())}). "
            f"Executors need {need}. If a ring has just dropped it, run the query again"
        ) from None


def _batches(part: Part, schema: pa.Schema, bucket: Any) -> Iterator[pa.RecordBatch]:
    content = _content(part, bucket)
    if hashlib.sha256(content).hexdigest() != part.sha256:
        raise OSError(
            f"{PROBLEM}{part.path} is damaged, or its run has just replaced it: "
            "run the query again, and then `warpforge verify` on that run"
        )
    stored = [name for name in schema.names if name not in part.constants]
    file = pq.ParquetFile(pa.BufferReader(content))
    wanted = sorted({*stored, *["process_id"] * (part.hosts is not None)})
    for batch in file.iter_batches(1 << 15, columns=wanted, use_threads=False):
        columns = []
        for field in schema:
            if field.name in stored:
                columns.append(batch[field.name].cast(field.type))
            elif field.name == "host" and part.hosts is not None:
                hosts = map(part.hosts.get, batch["process_id"].to_pylist())
                columns.append(pa.array(hosts, field.type))
            else:
                value = pa.scalar(part.constants[field.name], field.type)
                columns.append(pa.repeat(value, batch.num_rows))
        yield pa.RecordBatch.from_arrays(columns, schema=schema)


def read(
    shares: Any, schema: pa.Schema, bucket: Any, numbers: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """`shares.value` has the parts of each task, and `numbers` says which tasks this is."""
    for batch in numbers:
        for number in batch[0].to_pylist():
            for part in shares.value[number]:
                yield from _batches(Part(*part), schema, bucket)
