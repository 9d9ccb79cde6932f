"""The runs of a fleet, and their files. Both engines read a fleet through this."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from warpforge import _threads
from warpforge._errors import WarpForgeError
from warpforge._store.bucket import is_url
from warpforge._store.fleet.finding import ITSELF, find_runs
from warpforge._store.projector import Progress, no_progress
from warpforge._store.trace import Trace

PARTITION_COLUMNS = ("run", "commit", "host")
_COMMIT_VARIABLES = ("GITHUB_SHA", "CI_COMMIT_SHA")
_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME")
_PROCESS_COLUMNS = ["process_id", "role", "command", "host", "rank", "start_ns", "duration_ns"]
_PROCESS_COLUMNS += ["ending", "git_commit", "git_branch", "ci"]

Row = dict[str, Any]


class File(NamedTuple):
    path: str  # Local. A bucket's file is there once `Run.read` has fetched it.
    sha256: str
    run: str
    commit: str | None
    host: str | None
    is_mixed: bool  # Its rows are of several hosts, so each has `Run.hosts[process_id]`.


def decode(content: bytes, columns: Sequence[str], labels: Sequence[str] = ()) -> pa.Table:
    """Some columns of a part, on this thread. Those in `labels` stay dictionaries."""
    copy = pa.allocate_buffer(len(content))  # As in `parts.decode`.
    memoryview(copy).cast("B")[:] = content
    file = pq.ParquetFile(pa.BufferReader(copy), read_dictionary=labels or None, pre_buffer=False)
    return file.read(columns, use_threads=False)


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

    def read(self, file: File) -> bytes:
        """Its bytes, checked against its hash."""
        return self.trace._checked(file.path, file.sha256)

    def decode(self, file: File, columns: Sequence[str], labels: Sequence[str] = ()) -> pa.Table:
        try:
            table = decode(self.read(file), columns, labels)
        except (OSError, KeyError, pa.ArrowException) as error:
            raise self.trace._damaged(file.path) from error
        if table.column_names != list(columns):
            raise self.trace._damaged(file.path)
        return table

    def rows(self, table: str, columns: Sequence[str]) -> list[Row]:
        """For the small tables."""
        paths = self.trace._files[table].items()
        files = (File(path, sha256, self.name, None, None, True) for path, sha256 in paths)
        return [row for file in files for row in self.decode(file, columns).to_pylist()]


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
        self.runs: list[Run] = []
        self.unreadable: list[Unreadable] = []
        try:
            for done, run in enumerate(self._open(found, progress), 1):
                if isinstance(run, Run):
                    self.runs.append(run)
                else:
                    self.unreadable.append(run)
                progress(done, len(found))
            if self.unreadable and not skip_unreadable:
                raise WarpForgeError(self._refusal())
        except BaseException:
            self.close()
            raise

    def _open(self, found: dict[str, str], progress: Progress) -> Iterator[Run | Unreadable]:
        def one(name: str) -> Run | Unreadable:
            try:
                return Run(name, found[name])
            except (WarpForgeError, OSError) as error:
                return Unreadable(name, str(error))

        if not self.is_fleet:
            name = os.path.basename(os.path.abspath(self.location))
            yield Run(name, self.location, progress)
        elif is_url(self.location):  # The time goes in waiting for the server.
            pool = _threads.pool("runs", 16)
            try:
                yield from pool.map(one, found)
            finally:
                pool.shutdown(cancel_futures=True)
        else:
            yield from map(one, found)

    def _refusal(self) -> str:
        first, *others = self.unreadable
        names = ", ".join(run.name for run in others[:5]) + (", …" if len(others) > 5 else "")
        return (
            f"the run {first.name} cannot be read: {first.error}. "
            + (f"Nor can {len(others):,} more ({names}). " if others else "")
            + "To go on without, give --skip-unreadable, or in Python skip_unreadable=True"
        )

    def files(self, table: str) -> list[File]:
        return [file for run in self.runs for file in run.files(table)]

    def close(self) -> None:
        for run in self.runs:
            run.trace.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
