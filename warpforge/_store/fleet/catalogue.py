"""The runs of a fleet, and their files. Both engines read a fleet through this."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from warpforge import _threads
from warpforge._errors import WarpForgeError, warn
from warpforge._store.arrays import arrow_schema
from warpforge._store.bucket import BucketError, is_url
from warpforge._store.fleet.finding import BUCKET_WORKERS, ITSELF, as_text, find_runs
from warpforge._store.projector import Progress, no_progress
from warpforge._store.trace import Trace

PARTITION_COLUMNS = ("run", "commit", "host")
_COMMIT_VARIABLES = ("GITHUB_SHA", "CI_COMMIT_SHA")
_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME")
_PROCESS_COLUMNS = ["process_id", "role", "command", "host", "rank", "start_ns", "duration_ns"]
_PROCESS_COLUMNS += ["ending", "git_commit", "git_branch", "ci"]

Row = dict[str, Any]
Item = TypeVar("Item")
Result = TypeVar("Result")


class Partition(NamedTuple):
    run: str
    commit: str | None
    host: str | None


class File(NamedTuple):
    path: str  # Local. A bucket's file is there once `Run.read` has fetched it.
    sha256: str
    run: str
    commit: str | None
    host: str | None
    is_mixed: bool  # Its rows are of several hosts, so each has `Run.hosts[process_id]`.


def _decode(content: bytes, schema: pa.Schema) -> pa.Table:
    """On this thread alone, as several files are read at once."""
    copy = pa.allocate_buffer(len(content))  # As in `parts.decode`.
    memoryview(copy).cast("B")[:] = content
    labels = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    file = pq.ParquetFile(pa.BufferReader(copy), read_dictionary=labels or None, pre_buffer=False)
    return file.read(schema.names, use_threads=False)


def _ci_variables(process: Row) -> Row:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        if isinstance(variables := json.loads(process["ci"]), dict):
            return variables
    return {}


def _first_known(processes: list[Row], column: str, variables: Sequence[str]) -> str | None:
    values = [process[column] for process in processes]
    values += [ci.get(name) for ci in map(_ci_variables, processes) for name in variables]
    return next((value for value in values if value and isinstance(value, str)), None)


class Run:
    """One trace, as it was when the fleet was opened."""

    def __init__(self, name: str, location: str, progress: Progress = no_progress) -> None:
        self.name, self.location = name, location
        self.trace = Trace(location, progress)
        try:
            rows = self.rows("processes", _PROCESS_COLUMNS)
        except BaseException:
            self.trace.close()
            raise
        self.processes = sorted(rows, key=lambda row: row["process_id"])
        self.hosts: dict[int, str | None] = {r["process_id"]: r["host"] for r in self.processes}
        self.commit = _first_known(self.processes, "git_commit", _COMMIT_VARIABLES)
        self.branch = _first_known(self.processes, "git_branch", _BRANCH_VARIABLES)
        names = set(self.hosts.values()) - {None}
        self.only_host = names.pop() if len(names) == 1 else None

    def files(self, table: str) -> list[File]:
        found = []
        for path, sha256 in self.trace._files[table].items():
            slot = re.match(r"([0-9]{5})-", os.path.basename(path))
            host = self.hosts.get(int(slot[1])) if slot else None
            found.append(File(path, sha256, self.name, self.commit, host, is_mixed=not slot))
        return found

    def partitions(self) -> list[Partition]:
        """A row may be of no known host."""
        return [Partition(self.name, self.commit, host) for host in {*self.hosts.values(), None}]

    def failure(self, reason: object) -> WarpForgeError:
        quoted = self.name.replace("'", "''")
        return WarpForgeError(
            f"the run {self.name} cannot be read: {reason}. A query with "
            f"`where run <> '{quoted}'` does not read it"
        )

    def read(self, file: File) -> bytes:
        """Its bytes, checked against its hash."""
        return self.trace._checked(file.path, file.sha256)

    def _decode(self, path: str, sha256: str, schema: pa.Schema) -> pa.Table:
        try:
            table = _decode(self.trace._checked(path, sha256, keep=False), schema)
        except (OSError, KeyError, pa.ArrowException) as error:
            raise self.trace._damaged(path) from error
        if table.schema != schema:  # DuckDB would take its buffers for what was promised.
            raise self.trace._damaged(path)
        return table

    def decode(self, file: File, schema: pa.Schema) -> pa.Table:
        """Only the columns of `schema`."""
        try:
            return self._decode(file.path, file.sha256, schema)
        except BucketError:
            raise
        except WarpForgeError as error:
            raise self.failure(error) from error

    def rows(self, table: str, columns: Sequence[str]) -> list[Row]:
        """For the small tables."""
        schema = pa.schema([arrow_schema(table).field(name) for name in columns])
        files = self.trace._files[table].items()
        return [row for file in files for row in self._decode(*file, schema).to_pylist()]


@dataclass(frozen=True)
class Unreadable:
    name: str
    error: str


class Catalogue:
    """If `location` is itself a trace, that is the only run, and `is_fleet` is false."""

    def __init__(
        self, location: str, *, skip_unreadable: bool = False, progress: Progress = no_progress
    ) -> None:
        self.location = location
        found = find_runs(location)
        self.is_fleet = ITSELF not in found
        done = itertools.count(1)

        def open_one(name: str) -> Run | Unreadable:
            try:
                return Run(name, found[name])
            except BucketError:
                raise  # It is not this run's fault, and the others would wait as long.
            except (WarpForgeError, OSError) as error:
                return Unreadable(name, str(error).encode(errors="backslashreplace").decode())
            finally:
                progress(next(done), len(found))

        if self.is_fleet:
            opened = self.map(open_one, found)
        else:
            opened = [Run(as_text(os.path.basename(os.path.abspath(location))), location, progress)]
        self.runs = [run for run in opened if isinstance(run, Run)]
        self.unreadable = [run for run in opened if isinstance(run, Unreadable)]
        if self.unreadable and not (skip_unreadable and self.runs):
            self.close()
            raise WarpForgeError(self._refusal())
        for run in self.unreadable:
            text = f"the run {run.name} is left out: {run.error}"
            warn(text if text.isprintable() else ascii(text))

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """On threads for a bucket, where the time goes in waiting for the server."""
        if not is_url(self.location):
            return list(map(function, items))
        pool = _threads.pool("runs", BUCKET_WORKERS)
        try:
            return list(pool.map(function, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def _refusal(self) -> str:
        first, *others = self.unreadable
        names = ", ".join(run.name for run in others[:5]) + (", …" if len(others) > 5 else "")
        sentences = [f"the run {first.name} cannot be read: {first.error}"]
        if others:
            sentences.append(f"Nor can {len(others):,} more ({names})")
        if self.runs:
            sentences.append("--skip-unreadable, or skip_unreadable=True, reads the rest")
        return ". ".join(sentences)

    def files(self, table: str) -> list[File]:
        return [file for run in self.runs for file in run.files(table)]

    def close(self) -> None:
        for run in self.runs:
            run.trace.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
