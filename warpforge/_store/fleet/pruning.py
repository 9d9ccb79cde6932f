"""Works out from a query's text which runs and hosts it can need.

DuckDB hands a scan only plain comparisons. This also finds `commit like '12e4%'` and
`run in (select run from runs where …)`, and serves Spark too. It errs towards reading more: the
engine applies the whole condition again.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import duckdb
import pyarrow as pa

from warpforge._store.fleet.catalogue import PARTITION_COLUMNS, Catalogue, Partition
from warpforge._store.fleet.runs import RUNS, runs_table

Node = dict[str, Any]  # Of DuckDB's syntax tree.

_UNREPEATABLE = {"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval", "setseed"}
_OPAQUE = {"STAR", "PARAMETER", "POSITIONAL_REFERENCE"}
_READS_BY_NAME = {"query", "query_table"}


def _nodes(tree: Any, skip: str = "") -> Iterator[Node]:
    waiting = [tree]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
            waiting += (value for key, value in item.items() if key != skip)
        elif isinstance(item, list):
            waiting += item


def _name(node: Node, key: str) -> str:
    return str(node.get(key) or "").lower()


def _conjuncts(condition: Node | None) -> list[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [part for child in condition["children"] for part in _conjuncts(child)]
    return [condition] if condition else []


def _filtered_tables(source: Node) -> list[Node]:
    """Those whose rows can as well be dropped before the joins as after them."""
    if source.get("sample") or source.get("column_name_alias"):
        return []
    if source["type"] == "BASE_TABLE":
        return [source]
    if source["type"] != "JOIN" or source["ref_type"] == "POSITIONAL":
        return []
    if source["join_type"] == "INNER" and source["ref_type"] != "ASOF":
        return _filtered_tables(source["left"]) + _filtered_tables(source["right"])
    keeps_left = source["join_type"] in ("INNER", "LEFT", "SEMI", "ANTI")
    return _filtered_tables(source["left"]) if keeps_left else []


def _is_of_partitions(condition: Node, *, may_read_runs: bool) -> bool:
    for node in _nodes(condition):
        if node.get("sample") or node.get("type") == "TABLE_FUNCTION":
            return False
        if node.get("class") in _OPAQUE or _name(node, "function_name") in _UNREPEATABLE:
            return False
        if node.get("type") == "BASE_TABLE" and not (
            may_read_runs and _name(node, "table_name") == RUNS
        ):
            return False
    own = (node for node in _nodes(condition, "subquery") if node.get("class") == "COLUMN_REF")
    return all(node["column_names"][-1].lower() in PARTITION_COLUMNS for node in own)


class Pruner:
    """For one query. `database` is a connection that it may register tables in."""

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        catalogue: Catalogue,
        query: str,
        runs: Callable[[], pa.Table],
    ) -> None:
        self._database, self._runs = database, runs
        self._partitions = [each for run in catalogue.runs for each in run.partitions()]
        self._tree = self._parse(query)

    def _one(self, query: str, argument: str) -> str:
        return str(self._database.execute(query, [argument]).fetchall()[0][0])

    def _parse(self, query: str) -> Node | None:
        """None for anything but selects."""
        try:
            tree: Node = json.loads(self._one("select json_serialize_sql(?::varchar)", query))
        except (duckdb.Error, ValueError, RecursionError):
            return None
        hides = any(_name(node, "function_name") in _READS_BY_NAME for node in _nodes(tree))
        return None if tree["error"] or hides else tree

    def every(self) -> set[Partition]:
        return set(self._partitions)

    def chosen(self, relation: str) -> set[Partition]:
        nodes = list(_nodes(self._tree))
        tables = (node for node in nodes if node.get("type") == "BASE_TABLE")
        uses = {id(table) for table in tables if _name(table, "table_name") == relation}
        if not uses:
            return self.every()
        own_runs = not any(_name(node, "key") == RUNS for node in nodes)  # As `with runs as`.
        wanted: set[Partition] = set()
        for select in nodes:
            if select.get("type") != "SELECT_NODE" or select.get("sample"):
                continue
            for table in _filtered_tables(select["from_table"]):
                if id(table) in uses:
                    uses.remove(id(table))
                    passing = self.every()
                    for condition in _conjuncts(select["where_clause"]):
                        if _is_of_partitions(condition, may_read_runs=own_runs):
                            passing &= self._passing(condition, table["alias"] or relation)
                    wanted |= passing
        return self.every() if uses else wanted

    def _passing(self, condition: Node, alias: str) -> set[Partition]:
        columns = {
            name: pa.array([each[index] for each in self._partitions], pa.string())
            for index, name in enumerate(PARTITION_COLUMNS)
        }
        self._database.register("partitions", pa.table(columns))
        if any(node.get("type") == "BASE_TABLE" for node in _nodes(condition)):
            self._database.register(RUNS, self._runs())
        probe = self._parse("select * from partitions where true")
        assert probe is not None
        select = probe["statements"][0]["node"]
        select["from_table"]["alias"], select["where_clause"] = alias, condition
        try:
            text = self._one("select json_deserialize_sql(?::json)", json.dumps(probe))
            return {Partition(*row) for row in self._database.execute(text).fetchall()}
        except duckdb.Error:  # It also names another table's column.
            return self.every()


def chosen(catalogue: Catalogue, query: str, relation: str) -> set[tuple[str, str | None]]:
    """The runs and hosts of a table or view that a query can need."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        pruner = Pruner(database, catalogue, query, lambda: runs_table(catalogue))
        return {(each.run, each.host) for each in pruner.chosen(relation)}
