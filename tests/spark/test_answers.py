"""Spark's answers against DuckDB's, with executors in processes of their own.

Spark is slow to start and xdist may send each test to another worker, so this is one test.
"""

import contextlib
import json
import math
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.driving import ROOT, need
from tests.peers.processes import environment, program, tethered
from tests.peers.seaweed import seaweed
from tests.spark import runs
from tests.spark.queries import QUERIES
from tests.synthetic import training
from warpforge._spark.plan import VIEWS

MASTER = "local-cluster[2,1,1024]"
_ASKING = "import sys; sys.path.append(sys.argv[1]); from tests.spark.asking import main; main()"
_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xverify:none"
_JVM += " -Xms768m -Xmn384m -XX:MetaspaceSize=256m -XX:ReservedCodeCacheSize=128m"
# For the time that tiny data take on two cores. The last three are for when those are busy.
_SETTINGS = f"""
spark.driver.extraJavaOptions {_JVM}
spark.executor.extraJavaOptions {_JVM}
spark.default.parallelism 2
spark.sql.shuffle.partitions 1
spark.sql.adaptive.enabled false
spark.sql.codegen.wholeStage false
spark.sql.codegen.factoryMode NO_CODEGEN
spark.sql.constraintPropagation.enabled false
spark.locality.wait 0
spark.broadcast.compress false
spark.broadcast.checksum false
spark.shuffle.compress false
spark.shuffle.checksum.enabled false
spark.task.maxFailures 2
spark.warpforge.executorWaitSeconds 400
spark.network.timeout 400s
spark.python.authenticate.socketTimeout 200s
"""


class Driver:
    def __init__(self, process):
        self.process = process

    def ask(self, *arguments):
        print(json.dumps(list(map(str, arguments))), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def query(self, fleet, sql):
        return self.ask("query", fleet, sql, "--format=json", "--engine=spark", "--master", MASTER)

    def agrees(self, fleet, sql, *, ordered=True):
        """Gives the rows."""
        answers = [self.ask("query", fleet, sql, "--format=json"), self.query(fleet, sql)]
        assert [(status, said) for status, _, said in answers] == [(0, "")] * 2
        duckdb, spark = (json.loads(out) for _, out, _ in answers)
        if not ordered:
            duckdb, spark = (sorted(rows, key=_exact_part) for rows in (duckdb, spark))
        assert len(spark) == len(duckdb)
        for ours, theirs in zip(spark, duckdb, strict=True):
            assert list(ours) == list(theirs)
            wrong = {key: (ours[key], it) for key, it in theirs.items() if not _same(ours[key], it)}
            assert not wrong, {key: it for key, it in theirs.items() if it is not None}
        return spark


def _exact_part(row):
    return repr([value for value in row.values() if not isinstance(value, float)])


def _same(ours, theirs):
    """The order of a sum of doubles is not fixed, even in one engine."""
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-12)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))
    return type(ours) is type(theirs) and ours == theirs


def _members(session):
    """The command of each process in a session."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(folder.name)) == session:
                found[int(folder.name)] = (folder / "cmdline").read_text()
    return found


@contextlib.contextmanager
def _driver(folder, variables):
    pyspark = program("spark/pyspark")
    need(shutil.which("java"), "Java")
    (folder / "spark-defaults.conf").write_text(_SETTINGS)
    with (folder / "stderr").open("w+") as stray:
        process = tethered(
            [sys.executable, "-c", _ASKING, ROOT],
            cwd=folder,
            env=environment(
                folder,
                PYTHONPATH=str(pyspark.parent),
                PYSPARK_PYTHON=str(program("python/bin/python")),  # It has no WarpForge.
                SPARK_CONF_DIR=str(folder),
                SPARK_LOCAL_DIRS=str(folder),
                OPENBLAS_NUM_THREADS="1",
                **variables,
            ),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stray,
            text=True,
        )
        try:
            yield Driver(process)
            assert process.communicate(timeout=120)[0] == ""
            assert (process.returncode, Path(stray.name).read_text()) == (0, "")
        finally:
            for member in _members(process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(member, signal.SIGKILL)
            process.wait()


def _views(driver, fleet):
    """In one query, so that what they share is worked out once."""
    some = "where run <> 'real/training' or kernel_id % 13 = 0 or {}"  # Of its thousands of rows.
    only = {"kernel_times": some.format("false"), "launched_work": some.format("kind <> 'kernel'")}
    selects = (f"select '{view}' as view, * from {view} {only.get(view, '')}" for view in VIEWS)
    sql = " union all by name ".join(selects)
    rows = driver.agrees(fleet, sql, ordered=False)
    found = {view: [row for row in rows if row["view"] == view] for view in VIEWS}
    assert all(found.values())
    assert {
        (row["run"], row["rank"], row["host"], row["basis"])
        for row in found["stragglers"]
        if row["is_straggler"] and not row["run"].startswith("real")
    } == {
        ("a", 1, "node0", "collectives"),
        ("b", 2, "node1", "busy_time"),
        ("sampled", 0, "node0", "collectives"),
    }
    assert {row["source"] for row in found["steps"]} == {"span", "optimizer"}
    assert {row["is_seen"] for row in found["steps"]} == {True, False}
    assert {row["state"] for row in found["observation"]} >= {"observed", "sampling", "expired"}
    assert any(row["is_estimate"] for row in found["kernel_totals"])
    assert any(row["corrected_ns"] for row in found["kernel_times"])


@pytest.mark.timeout(600)
def test_spark_gives_duckdbs_answers(tmp_path, subtests):
    fleet = tmp_path / "fleet"
    fleet.mkdir()
    runs.made_up(fleet)
    runs.real(fleet / "real")
    with seaweed() as server, _driver(tmp_path, server.variables) as driver:
        for name, sql in QUERIES.items():
            with subtests.test(name):
                assert bool(driver.agrees(fleet, sql)) == (name != "no rows")

        with subtests.test("views"):
            _views(driver, fleet)

        with subtests.test("one live trace, whose rows are in no part yet"):
            writer = training(tmp_path / "live", steps=2, close=False)
            rows = driver.agrees(tmp_path / "live", "from kernels order by all")
            writer.close("exited", 0)
            assert (len(rows), "run" in rows[0]) == (16, False)

        with subtests.test("a bucket"):
            for run in ("a", "sampled"):
                assert driver.ask("upload", fleet / run, f"{server.url}/fleet/{run}")[0] == 0
            sql = "select run, host, sum(duration_ns) from kernels group by all order by all"
            assert len(driver.agrees(f"{server.url}/fleet", sql)) == 4

        with subtests.test("a failure in a task"):
            status, out, said = driver.query(fleet / "a", "select name::int from kernels")
            assert (status, out, said.count("\n")) == (2, "", 1)
            assert "cannot be cast" in said

        with subtests.test("only the chosen files are read, and they are checked"):
            part = min((fleet / "a/kernels").glob("0*.parquet"))  # Of rank 0, on node0.
            part.write_bytes(part.read_bytes()[:-9] + b"x" * 9)
            driver.agrees(fleet, "select count(*) from kernels where host = 'node1' or run = 'b'")
            status, out, said = driver.query(fleet, "select count(*) from kernels where run = 'a'")
            assert (status, out, said.count("\n")) == (2, "", 1)
            assert f"{part} is damaged" in said

        cluster = driver.ask()
        commands = _members(driver.process.pid).values()
        assert sum("CoarseGrainedExecutorBackend" in each for each in commands) == 2
        assert cluster["tasks"].pop("driver") == 0
        assert len(cluster["tasks"]) == 2
        assert all(cluster["tasks"].values())
        assert {address.partition(":")[0] for address in cluster["addresses"]} == {"127.0.0.1"}
        assert cluster["ui"] is None
        assert "MapInArrow" in cluster["plans"]
        for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            assert server.variables[key] not in cluster["plans"] + cluster["settings"]
