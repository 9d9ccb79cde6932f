"""The names of a trace's Parquet files. A ring's keeper needs them before it has loaded Arrow."""

import hashlib
import os
import re
from typing import NamedTuple

from warpforge._journal.layout import list_folder

# With this in every table, a query over one that has no rows still finds its columns.
EMPTY_PART = "empty.parquet"
EXPIRED_PART = "expired.parquet"  # The rows that the records of expiry give.
PART_NAME = re.compile(r"([0-9]{5})-([0-9]{6,8})\.parquet")  # Its slot, and its number.


class Part(NamedTuple):
    table: str
    number: int
    rows: int
    size_bytes: int
    sha256: str
    first_segment: int
    last_segment: int


def part_path(root: str, table: str, slot: int, number: int) -> str:
    return os.path.join(root, table, f"{slot:05d}-{number:06d}.parquet")


def parts_on_disk(root: str, table: str, slot: int) -> list[int]:
    prefix = f"{slot:05d}-"
    names = (name for name in list_folder(os.path.join(root, table)) if name.startswith(prefix))
    return [int(match[2]) for match in map(PART_NAME.fullmatch, names) if match]


def digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()
