"""Gives a DuckDB connection a trace's tables and views, each when a query first needs it.

Binding a view takes milliseconds, and checking a table's files as long as reading them.
"""

import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from warpforge._schema.tables import TABLES, views
from warpforge._store import gapless

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# With one of these, a query can reach what it does not name.
_UNSEEN = re.compile(
    r"\b(show|information_schema|duckdb_(views|columns)|sqlite_\w+|pg_\w+|pragma\w*|query\w*"
    r"|database)\b"
)
_EVALUATED = "evaluated"  # The schema in which the catalogue of metrics is worked out.
_Creator = Callable[["DuckDBPyConnection", str], None]


def _words(query: str) -> set[str]:
    return set(re.findall(r"\w+", query.lower()))


def _view_options() -> str:
    """Each query binds its views anew, so to bind one when it is made, too, is wasted."""
    import duckdb

    return "" if duckdb.__version__.startswith("1.") else "with (defer_binding)"


class Relations:
    def __init__(self) -> None:
        self._views = {view.name: view for view in views()}
        self._created: set[str] = set()
        self._creating = threading.Lock()
        self._unsettled = set(gapless.QUERIES)

    def prepare(self, cursor: "DuckDBPyConnection", query: str, create_table: _Creator) -> None:
        if _UNSEEN.search(query.lower()):
            query = " ".join([*TABLES, *self._views])
        with self._creating:
            needed = self._needed(query)
            if self._unsettled.intersection(needed):
                self._settle(cursor, create_table)
                needed = self._needed(query)
            for name in needed:
                if name in self._created:
                    continue
                if name in TABLES:
                    create_table(cursor, name)
                elif name == _EVALUATED:
                    from warpforge._store.evaluating import evaluate

                    evaluate(cursor)
                else:
                    view = f"{name} {_view_options()} as {self._views[name].query}"
                    cursor.execute(f"create or replace view {view}")
                self._created.add(name)

    def _settle(self, cursor: "DuckDBPyConnection", create_table: _Creator) -> None:
        """Whether the views of gaps are needed in full."""
        for table in gapless.TABLES:
            if table not in self._created:
                create_table(cursor, table)
                self._created.add(table)
        if cursor.execute(gapless.HOLDS).fetchall() == [(True,)]:
            for name, query in gapless.QUERIES.items():
                self._views[name] = self._views[name]._replace(query=query)
        self._unsettled.clear()

    def _needed(self, query: str) -> list[str]:
        """In the order to create them. A word that only looks like a name costs time alone."""
        words = _words(query) - {_EVALUATED}
        later: set[str] = set()
        for view in reversed(self._views.values()):  # Each reads only those before it.
            later.add(view.name)
            if view.name in words:
                words |= _words(re.sub(r"(?m)^ *--.*", "", view.query)) - later
        if _EVALUATED in words:
            words |= {*TABLES}
        return [name for name in (*TABLES, _EVALUATED, *self._views) if name in words]
