"""An opened trace."""

import contextlib
import functools
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pyarrow as pa
import pyarrow.parquet as pq

from warpforge import _threads
from warpforge._errors import WarpForgeError
from warpforge._journal.layout import TraceFolder
from warpforge._schema.tables import TABLES, views
from warpforge._store import parts
from warpforge._store.arrays import arrow_schema
from warpforge._store.bucket import is_url
from warpforge._store.notebook import Preview, trace_html
from warpforge._store.projector import Progress, no_progress
from warpforge._store.relations import Relations
from warpforge._store.snapshot import snapshot

if TYPE_CHECKING:
    import duckdb

    from warpforge._store.mirror import Mirror


def _literal(path: str) -> str:
    """A SQL string that names this one file, whatever DuckDB would take for a pattern."""
    return "'" + re.sub(r"[*?\[]", r"[\g<0>]", path).replace("'", "''") + "'"


def _no_table(name: str) -> str:
    names = [*TABLES, *(view.name for view in views())]
    return f"no table {name!r}: there are {', '.join(names)}"


class Trace:
    """The tables of a trace as they were when it was opened. Get one from `warpforge.open`."""

    __module__ = "warpforge"
    _part: str | None = None  # In words, where `narrowing` has left only a part of it.
    _mirror: "Mirror | None" = None  # For a URL. Its `_files` are there only after `_fetch`.

    def __init__(self, path: str | os.PathLike[str], _progress: Progress = no_progress) -> None:
        self._folder = TraceFolder(path)
        self._set_up()
        try:
            if is_url(path):
                from warpforge._store.mirror import Mirror

                self._mirror = Mirror(self._folder.given, tempfile.mkdtemp(dir=self._scratch()))
                self._folder, self._files = self._mirror.folder, self._mirror.files(_progress)
            else:
                self._folder.check()
                self._files = snapshot(self._folder, self._scratch, _progress)
        except OSError as error:
            raise WarpForgeError(f"cannot read {self._folder.given}: {error}") from error

    def _twin(self) -> "Trace":
        """One with the same files, valid for as long as this is open, and its own connection."""
        twin = Trace.__new__(Trace)
        twin._folder, twin._files, twin._mirror = self._folder, dict(self._files), self._mirror
        twin._set_up()
        return twin

    def _set_up(self) -> None:
        self._cleanup = contextlib.ExitStack()
        weakref.finalize(self, self._cleanup.close)
        cleanup = self._cleanup

        @functools.cache
        def scratch() -> str:
            folder, owner = tempfile.mkdtemp(prefix="warpforge-"), os.getpid()
            cleanup.callback(lambda: shutil.rmtree(folder, True) if os.getpid() == owner else None)
            return folder

        self._scratch = scratch
        self._relations = Relations()

    @property
    def path(self) -> Path:
        """The trace's folder. For a URL, the temporary one that its tables are fetched into."""
        return Path(self._folder.path)

    @property
    def _place(self) -> str:
        """To show: its URL, or else its folder."""
        return self._folder.given if self._mirror else self._folder.path

    def table(self, name: str) -> pa.Table:
        """A whole table or view, in memory."""
        if name not in TABLES:
            if name in (view.name for view in views()):
                return self.sql(f"from {name}")
            raise WarpForgeError(_no_table(name))
        tables = [pa.Table.from_batches([], arrow_schema(name))]  # `empty_table` imports pandas.
        for path, sha256 in self._files[name].items():
            try:
                tables.append(parts.decode(self._checked(path, sha256)))
            except (OSError, pa.ArrowException) as error:
                raise self._damaged(path) from error
        return pa.concat_tables(tables)

    def sql(self, query: str, parameters: Sequence[object] | None = None) -> pa.Table:
        """Run DuckDB SQL over the tables and views. Each `?` takes one of `parameters`."""
        with self._stream(query, parameters) as reader:
            return reader.read_all()

    def preview(
        self, query: str, parameters: Sequence[object] | None = None, *, rows: int = 20
    ) -> Preview:
        """The first rows of a table, a view or a query. A notebook shows them as a table."""
        if rows < 0:
            raise WarpForgeError(f"rows={rows} is negative: give how many rows to show")
        with self._stream(f"from {query}" if query.isidentifier() else query, parameters) as reader:
            found = pa.Table.from_batches([], reader.schema)
            for batch in reader:
                found = pa.Table.from_batches([*found.to_batches(), batch])
                if found.num_rows > rows:
                    break
        return Preview(found.slice(0, rows), has_more=found.num_rows > rows)

    def close(self) -> None:
        """Free the connection and any temporary files now, and not when this is collected."""
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<warpforge.Trace {self._place}>"

    def _repr_html_(self) -> str:
        """Of the large tables it reads only the files' footers."""
        counts = {name: sum(map(self._count_rows, files)) for name, files in self._files.items()}
        losses = self.table("losses").select(["reason", "count", "detail"])
        first = Preview(losses.slice(0, 10), has_more=losses.num_rows > 10)
        return trace_html(self._place, counts, first if losses.num_rows else None)

    def _fetch(self, path: str) -> None:
        if self._mirror:
            try:
                self._mirror.fetch(path)
            except OSError as error:
                raise WarpForgeError(f"cannot keep a copy of {self._place}: {error}") from error

    def _count_rows(self, path: str) -> int:
        if self._mirror and path in self._mirror.rows:
            return self._mirror.rows[path]
        try:
            with Path(path).open("rb") as file:
                return int(pq.read_metadata(file).num_rows)
        except (OSError, pa.ArrowException) as error:
            raise self._damaged(path) from error

    def _damaged(self, what: str) -> WarpForgeError:
        if self._mirror:
            return WarpForgeError(
                f"{what.replace(self._folder.path, self._place)} is missing or damaged: "
                f"`warpforge upload --afresh FOLDER {self._place}` sends the trace again"
            )
        return WarpForgeError(f"{what} is damaged: run `warpforge rebuild {self._folder.given}`")

    def _checked(self, path: str, sha256: str, *, keep: bool = True) -> bytes:
        """DuckDB checks nothing, and would give wrong numbers from a damaged file.

        Without `keep`, a bucket's part is fetched alone, and does not stay on the disk.
        """
        if not keep and self._mirror and (content := self._mirror.passing(path)) is not None:
            if parts.digest(content) != sha256:
                raise self._damaged(path)
            return content
        self._fetch(path)
        with contextlib.suppress(OSError):
            content = Path(path).read_bytes()
            if parts.digest(content) == sha256:
                return content
        raise self._damaged(path)

    def _for_duckdb(self, path: str, sha256: str) -> str:
        self._checked(path, sha256)
        if os.sep == "/" and re.search(r"[\\*?\[\ud800-\udfff]", path):  # It trips over these.
            link = os.path.join(tempfile.mkdtemp(dir=self._scratch()), "part.parquet")
            os.symlink(path, link)
            return link
        return path

    @contextlib.contextmanager
    def _stream(
        self, query: str, parameters: Sequence[object] | None = None
    ) -> Iterator[pa.RecordBatchReader]:
        import duckdb

        with self._database.cursor() as cursor:
            try:
                if not cursor.extract_statements(query):
                    raise WarpForgeError("bad SQL: the query is empty")
                self._relations.prepare(cursor, query, self._create_table)
                result: duckdb.DuckDBPyRelation | None = cursor.sql(query, params=parameters)
                if result is None:  # A statement such as `copy … to`.
                    yield pa.RecordBatchReader.from_batches(pa.schema([]), [])
                else:
                    yield result.to_arrow_reader(1 << 16)
            except BrokenPipeError:
                raise
            except (duckdb.Error, pa.ArrowException, OSError) as error:
                message = " ".join(str(error).partition("\n\nLINE ")[0].split())
                if missing := re.search(r"Table with name (\S+) does not exist", message):
                    message = _no_table(missing[1])  # DuckDB would suggest only what it has met.
                raise WarpForgeError(f"bad SQL: {message}") from error

    def _create_table(self, cursor: "duckdb.DuckDBPyConnection", table: str) -> None:
        import duckdb

        hashes = self._files[table]
        with _threads.pool("check", 4) as pool:
            each = pool.map if len(hashes) > 1 else map  # Which starts no thread.
            files = list(each(self._for_duckdb, hashes, hashes.values()))
        if not files:
            files = [os.path.join(self._scratch(), f"{table}.parquet")]
            Path(files[0]).write_bytes(parts.empty_part(table))
        # With hive partitioning, a parent folder named device=x would overwrite that column.
        source = f"read_parquet([{', '.join(map(_literal, files))}], hive_partitioning = false)"
        try:
            cursor.execute(f"create view {table} as from {source}")
        except duckdb.Error as error:
            raise self._damaged(f"the table {table}") from error

    @functools.cached_property
    def _database(self) -> "duckdb.DuckDBPyConnection":
        import duckdb

        database = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "temp_directory": os.path.join(self._scratch(), "spill"),
            }
        )
        self._cleanup.callback(database.close)
        database.execute("set enable_progress_bar = false; set python_enable_replacements = false")
        # For few rows DuckDB would use a nested loop, but it cannot foresee the rows of a view.
        database.execute("set asof_loop_join_threshold = 0")
        return database


def open(path: str | os.PathLike[str]) -> Trace:
    """Open a trace: finished, still being written, or left by a program that was killed.

    `path` is its folder, or an s3:// URL, from which each table is fetched when it is first read.
    """
    return Trace(path)
