"""The Parquet files of a trace."""

import functools
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq

from warpforge._journal.atomic import write_atomically
from warpforge._schema.tables import TABLES
from warpforge._store.arrays import arrow_schema
from warpforge._store.part_files import EMPTY_PART as EMPTY_PART
from warpforge._store.part_files import EXPIRED_PART as EXPIRED_PART
from warpforge._store.part_files import Part as Part
from warpforge._store.part_files import digest as digest
from warpforge._store.part_files import part_path as part_path
from warpforge._store.part_files import parts_on_disk as parts_on_disk

_STATISTICS = {"start_ns", "time_ns", "kernel_id", "span_id", "correlation_id", "process_id"}
_STATISTICS |= {"sample_start_ns"}


def encode(table: str, batches: list[pa.RecordBatch]) -> memoryview:
    """The bytes of a part."""
    columns = TABLES[table].columns
    deltas = [column.name for column in columns if column.type in ("serial", "measure")]
    labels = [column.name for column in columns if column.type in ("string", "int64")]
    rows = pa.Table.from_batches(batches, arrow_schema(table, labelled=True))
    sink = pa.BufferOutputStream()
    pq.write_table(
        rows.unify_dictionaries(),  # With several dictionaries, Parquet would use none.
        sink,
        compression="zstd",
        use_dictionary=labels,  # For 32-bit numbers, zstd alone does as well, and sooner.
        column_encoding=dict.fromkeys(deltas, "DELTA_BINARY_PACKED"),
        write_statistics=[column.name for column in columns if column.name in _STATISTICS],
        dictionary_pagesize_limit=16 << 20,
        write_batch_size=1 << 15,
        write_page_checksum=True,
        store_schema=False,  # So that every reader sees plain strings.
    )
    return memoryview(sink.getvalue())


def decode(content: bytes, *, check_pages: bool = False) -> pa.Table:
    """From a copy that Arrow owns, as one of its threads may be the last to let go of it.

    For Python's bytes that thread would need the GIL, and abort the process if it were exiting.
    """
    copy = pa.allocate_buffer(len(content))
    memoryview(copy).cast("B")[:] = content
    return pq.ParquetFile(pa.BufferReader(copy), page_checksum_verification=check_pages).read()


@functools.cache
def empty_part(table: str) -> bytes:
    return bytes(encode(table, []))


def empty_hashes_path(root: str) -> str:
    return os.path.join(root, "manifest", "empty.json")


def ensure_tables(root: str, *, renew: bool = False) -> None:
    """Give each table its folder and its part with no rows."""
    paths = {table: os.path.join(root, table, EMPTY_PART) for table in TABLES}
    if not renew and all(map(os.path.exists, [*paths.values(), empty_hashes_path(root)])):
        return
    hashes = {}
    for table, path in paths.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        content = empty_part(table)
        write_atomically(path, content, durable=False)
        hashes[table] = digest(content)
    os.makedirs(os.path.dirname(empty_hashes_path(root)), exist_ok=True)
    write_atomically(empty_hashes_path(root), json.dumps(hashes).encode(), durable=False)
