"""An opened fleet."""

import contextlib
import functools
import os
import re
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import duckdb
import pyarrow as pa

from warpforge import _threads
from warpforge._errors import WarpForgeError
from warpforge._schema.tables import TABLES, views
from warpforge._store.bucket import is_url
from warpforge._store.fleet.catalogue import Catalogue
from warpforge._store.fleet.finding import BUCKET_WORKERS
from warpforge._store.fleet.pruning import Pruner
from warpforge._store.fleet.runs import RUNS, runs_table
from warpforge._store.fleet.scanning import Reading, Scan, Source
from warpforge._store.fleet.sources import TableSource, ViewSource

_LISTS_ALL = re.compile(r"\b(show|information_schema|duckdb_(views|columns))\b", re.IGNORECASE)


class Fleet:
    """The runs under a folder or a URL, as they were when opened. Get one from `open_fleet`."""

    __module__ = "warpforge"

    def __init__(self, _catalogue: Catalogue) -> None:
        self._catalogue = _catalogue
        self._names = [RUNS, *TABLES, *(view.name for view in views())]
        self._sources: dict[str, Source] = {}
        self._kept: set[str] = set()  # What the user's own views and macros may read.
        self._cleanup = contextlib.ExitStack()
        weakref.finalize(self, self._cleanup.close)
        spill = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="warpforge-"))
        self._database = duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": spill}
        )
        self._cleanup.callback(self._database.close)
        self._database.execute("set global python_enable_replacements = false")

    def sql(self, query: str, parameters: Sequence[object] | None = None) -> pa.Table:
        """Run DuckDB SQL over `runs`, the tables and the views. Each `?` takes a parameter."""
        with self._stream(query, parameters) as reader:
            return reader.read_all()

    def close(self) -> None:
        """Free the connection and any temporary files now, and not when this is collected."""
        self._cleanup.close()
        self._catalogue.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<warpforge.Fleet {self._catalogue.location}: {len(self._catalogue.runs):,} runs>"

    @functools.cached_property
    def _runs(self) -> pa.Table:
        return runs_table(self._catalogue)

    def _source(self, name: str) -> Source:
        if name not in self._sources:
            kind = TableSource if name in TABLES else ViewSource
            self._sources[name] = kind(self._catalogue, name)
        return self._sources[name]

    def _register(self, cursor: duckdb.DuckDBPyConnection, query: str, reading: Reading) -> None:
        statements = cursor.extract_statements(query)
        if not statements:
            raise WarpForgeError("bad SQL: the query is empty")
        words = set(self._names if _LISTS_ALL.search(query) else re.findall(r"\w+", query.lower()))
        if any(each.type == duckdb.StatementType.CREATE for each in statements):
            self._kept |= words
        with self._database.cursor() as aside:
            pruner = Pruner(aside, self._catalogue, query, lambda: self._runs)
            for name in filter((words | self._kept).__contains__, self._names):
                if name == RUNS:
                    cursor.register(name, self._runs)
                else:
                    chosen = pruner.every() if name in self._kept else pruner.chosen(name)
                    cursor.register(name, Scan(self._source(name), chosen, reading))

    def _explained(self, error: Exception) -> WarpForgeError:
        message = " ".join(str(error).partition("\n\nLINE ")[0].split())
        if missing := re.search(r"Table with name (\S+) does not exist", message):
            message = f"no table {missing[1]!r}: there are {', '.join(self._names)}"
        return WarpForgeError(f"bad SQL: {message}")

    @contextlib.contextmanager
    def _stream(
        self, query: str, parameters: Sequence[object] | None = None
    ) -> Iterator[pa.RecordBatchReader]:
        is_remote = is_url(self._catalogue.location)
        reading = Reading(BUCKET_WORKERS if is_remote else min(os.cpu_count() or 1, 8))
        try:
            with (
                self._database.cursor() as cursor,
                _threads.pool("query", 1) as aside,
                contextlib.closing(reading),  # The scans stop first, as the others wait for them.
            ):

                def start() -> pa.RecordBatchReader:
                    result: duckdb.DuckDBPyRelation | None = cursor.sql(query, params=parameters)
                    if result is None:  # A statement such as `copy … to`.
                        return pa.RecordBatchReader.from_batches(pa.schema([]), [])
                    return result.to_arrow_reader(1 << 16)

                def wait_for(function: Callable[..., Any], *arguments: object) -> Any:
                    """Inside DuckDB, this thread could miss Ctrl-C until a scan had ended."""
                    try:
                        return aside.submit(function, *arguments).result()
                    except KeyboardInterrupt:
                        cursor.interrupt()
                        raise

                cursor.execute("set enable_progress_bar = false")
                self._register(cursor, query, reading)
                reader = wait_for(start)
                batches = iter(lambda: wait_for(next, reader, None), None)
                try:
                    yield pa.RecordBatchReader.from_batches(reader.schema, batches)
                finally:  # The caller may have stopped early, and DuckDB must not read on.
                    cursor.interrupt()
                    reading.close()
                    aside.submit(reader.close)
        except BrokenPipeError:
            raise
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise reading.failure or self._explained(error) from error


def open_fleet(path: str | os.PathLike[str], *, skip_unreadable: bool = False) -> Fleet:
    """Open every trace under a folder or an s3:// URL, at any depth, as one dataset.

    A run that cannot be read is an error. With `skip_unreadable`, it is a warning, and a row of
    `runs` that has an `error`.
    """
    return Fleet(Catalogue(os.fspath(path), skip_unreadable=skip_unreadable))
