"""Starts Spark, quietly and in bounded time, and puts its failures in a few words."""

import atexit
import contextlib
import functools
import logging
import os
import re
import shutil
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from typing import IO

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from warpforge import _threads
from warpforge._errors import WarpForgeError
from warpforge._spark.reading import PROBLEM

_MASTER = re.compile(
    r"local(\[(\*|[1-9]\d*)(, *\d+)?\])?|local-cluster\[[\d, ]+\]|yarn|k8s://\S+"
    r"|spark://(?P<servers>[\w.\[\]:-]+:\d{1,5}(,[\w.\[\]:-]+:\d{1,5})*)"
)
_CONNECT_S = 5
_WAIT_SETTING, _WAIT_S = "spark.warpforge.executorWaitSeconds", "120"
# The translation is right only with these, so they overrule the user's.
_REQUIRED = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.decimalOperations.allowPrecisionLoss": "false",
    "spark.sql.groupByOrdinal": "false",
    "spark.sql.orderByOrdinal": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.variable.substitute": "false",
    # Spark would judge a table by the few numbers that its tasks start from, and broadcast it.
    "spark.sql.autoBroadcastJoinThreshold": "-1",
}
_DEFAULTS = {
    "spark.sql.adaptive.autoBroadcastJoinThreshold": "10m",
    "spark.sql.catalogImplementation": "in-memory",
    "spark.sql.maxPlanStringLength": "100k",
    "spark.sql.ui.explainMode": "simple",
    "spark.ui.showConsoleProgress": "false",
}
_LOCAL_DEFAULTS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
    "spark.ui.enabled": "false",
}


def _check_master(master: str) -> None:
    """Spark itself would try an absent master for a minute."""
    if not (match := _MASTER.fullmatch(master)):
        raise WarpForgeError(
            f"{master!r} is not a Spark master: give spark://HOST:PORT, local[N], yarn or k8s://…"
        )
    reason = None
    for server in match["servers"].split(",") if match["servers"] else []:
        host, _, port = server.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
            return
        except (OSError, OverflowError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
    if reason:
        raise WarpForgeError(
            f"no Spark master answers at {master} ({reason}): "
            "start it, or give --master 'local[*]' to run on this machine"
        )


def _check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which(os.path.join(home, "bin", "java") if home else "java"):
        where = f"JAVA_HOME ({home}) has none" if home else "there is none on PATH"
        raise WarpForgeError(
            f"Spark needs Java 17 or later, and {where}: install it, or set JAVA_HOME"
        )


@contextlib.contextmanager
def _output_to(log: IO[bytes]) -> Iterator[None]:
    """The JVM inherits both descriptors, and keeps them after this ends."""
    sys.stdout.flush()
    sys.stderr.flush()
    saved = {number: os.dup(number) for number in (1, 2)}
    try:
        for number in saved:
            os.dup2(log.fileno(), number)
        yield
    finally:
        for number, original in saved.items():
            os.dup2(original, number)
            os.close(original)


def _launch(master: str | None) -> None:
    """Only the JVM, which reads the user's configuration."""
    memory_mib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20
    os.environ.setdefault("SPARK_DRIVER_MEMORY", f"{max(1024, memory_mib // 4)}m")
    if master and master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    with tempfile.TemporaryFile() as log:
        try:
            with _output_to(log):
                SparkContext._ensure_initialized()
        except (PySparkException, OSError) as error:
            log.seek(0)
            said = " ".join(log.read().decode(errors="replace").split())[:300] or error
            raise WarpForgeError(
                f"Spark did not start: {said}. It needs Java 17 or later: check JAVA_HOME"
            ) from error


def _await_executor(spark: SparkSession) -> None:
    """Without one, a job would wait for ever. Some clusters start one only for a job."""
    context, started = spark.sparkContext, threading.Event()
    wait_s = context.getConf().get(_WAIT_SETTING, _WAIT_S)
    if not wait_s.isdigit():
        raise WarpForgeError(f"{_WAIT_SETTING} is {wait_s!r}: give a whole number of seconds")
    late = threading.Event()

    def watch() -> None:
        if not started.wait(int(wait_s)):
            late.set()
            while not started.wait(0.2):  # The job may not have been handed in yet.
                context.cancelAllJobs()

    watcher = _threads.Thread(name="spark", target=watch, daemon=True)
    watcher.start()
    try:
        spark.range(0, 1, 1, 1).collect()
    except (PySparkException, Py4JError) as error:
        if not late.is_set():
            raise
        raise WarpForgeError(
            f"{context.master} gave no executor in {wait_s} s: check that it has a free worker "
            f"that can reach this machine, or raise {_WAIT_SETTING} in spark-defaults.conf"
        ) from error
    finally:
        started.set()
        watcher.join()


def _choose_python(context: SparkContext) -> None:
    """This Python if the executors have it, as on one machine or a shared disk. Else Spark's."""
    default, context.pythonExec = context.pythonExec, sys.executable
    try:
        context.parallelize([0], 1).foreach(lambda _: __import__("pyarrow"))
    except (PySparkException, Py4JError):
        context.pythonExec = default


def _stop(spark: SparkSession) -> None:
    with contextlib.suppress(PySparkException, Py4JError, OSError):
        spark.stop()


@functools.cache
def session(master: str | None) -> SparkSession:
    """It lasts as long as the process. With no `master`, the user's configuration says."""
    if master is not None:
        _check_master(master)
    _check_java()
    for logger in ("py4j", "SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    _launch(master)
    settings = SparkConf()
    if master is None:
        _check_master(master := settings.get("spark.master", "local[*]"))
    is_local = master.startswith("local")
    if is_local:
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    for key, value in (_DEFAULTS | (_LOCAL_DEFAULTS if is_local else {})).items():
        settings.setIfMissing(key, value)
    settings.setMaster(master).setAppName("warpforge query").setAll([*_REQUIRED.items()])
    spark = SparkSession.builder.config(conf=settings).getOrCreate()
    atexit.register(_stop, spark)
    if not is_in_process(spark):
        _await_executor(spark)
        if "PYSPARK_PYTHON" not in os.environ:
            _choose_python(spark.sparkContext)
    return spark


def is_in_process(spark: SparkSession) -> bool:
    return re.fullmatch(r"local(\[.*)?", spark.sparkContext.master) is not None


def _reason(text: str) -> str:
    if ours := re.findall(rf"OSError: {PROBLEM}(.*)", text):
        return str(ours[-1])
    if missing := re.search(r"No module named '(pyarrow)|Cannot run program \"([^\"]*)", text):
        return (
            f"Spark's executors lack {missing[1] or missing[2]}: set PYSPARK_PYTHON to a Python "
            f"{sys.version_info[0]}.{sys.version_info[1]} that they have, with pyarrow in it"
        )
    if "spark.driver.maxResultSize" in text:
        return "the result is too large: add a limit, or raise spark.driver.maxResultSize"
    if "DATATYPE_MISMATCH" in text and "named_struct(ns" in text:  # See `times`.
        return "Spark cannot reckon with a row's date or time: use its nanoseconds, from epoch_ns"
    classified = re.search(r"\[[A-Z][A-Z_.]{5,}\] .*", text)
    causes = re.findall(r"(?m)^(?:: |Caused by: )?(?:[\w.]+\.)?\w+(?:Exception|Error): (.+)", text)
    reason = classified[0] if classified else causes[-1] if causes else text.partition("\n")[0]
    # Its advice is about its own dialect and settings, which the user does not write.
    reason = re.split(r" SQLSTATE| Use `try_| If necessary set| Correct the value", reason)[0]
    return f"Spark failed: {reason[:400]}"


@contextlib.contextmanager
def explaining() -> Iterator[None]:
    try:
        with warnings.catch_warnings():  # As of its support for pandas, which does no work here.
            warnings.filterwarnings("ignore", module=r"pyspark\.")
            yield
    except (PySparkException, Py4JError) as error:
        raise WarpForgeError(_reason(str(error).strip())) from error
