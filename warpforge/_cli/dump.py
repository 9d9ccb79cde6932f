"""`warpforge dump`."""

import contextlib
import datetime
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from warpforge._cli import arguments, bulk
from warpforge._cli.terminal import command_line, counted, duration, progress_bar, say
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import seconds

if TYPE_CHECKING:
    from warpforge._store.dump.dumping import Covered

_MOST_LINES = 4
_OLDEST_LAUNCHES = """
select
    any_value(processes.start_ns + processes.duration_ns) - min(launches.start_ns) as age_ns,
    count(*) as launches,
    arg_min(coalesce(kernel_name, launches.name), launches.start_ns) as name,
    first(span_name order by launches.start_ns) as span_name,
    coalesce('rank ' || any_value(rank), 'process ' || process_id) as who
from unconfirmed_launches as launches join processes using (process_id)
group by process_id
order by min(launches.start_ns)
"""
_IN_FLIGHT_NS = 2 * 10**9  # A younger launch is probably just waiting for its record.


@contextlib.contextmanager
def _tidy_when_terminated() -> Iterator[None]:
    """So that `timeout` or a scheduler leaves as little behind as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _clock(time_ns: int) -> str:
    return f"{datetime.datetime.fromtimestamp(time_ns // 10**9, datetime.UTC):%Y-%m-%d %H:%M:%S}"


def _tell(folder: str, covered: "Covered", last: str) -> None:
    from warpforge._store.short_names import short_name

    with arguments.open_trace(folder) as opened:
        query = "select (from kernels select count(*)), count(*), count(*) - count(duration_ns)"
        kernels, spans, still_open = (c[0].as_py() for c in opened.sql(f"{query} from spans"))
        oldest = opened.sql(_OLDEST_LAUNCHES).to_pylist()
    length = duration(covered.last_ns - covered.first_ns)
    say(f"wrote {folder}: the last {length}, up to {_clock(covered.last_ns)} UTC")
    processes = f"{covered.processes:,} process{'es' * (covered.processes != 1)}"
    say(
        f"{counted(kernels, 'kernel')} and {counted(spans, 'span')} ({still_open:,} open) "
        f"of {processes} ({covered.running:,} still running)"
    )
    if covered.unbroken_ns:
        unbroken = duration(covered.last_ns - covered.unbroken_ns)
        say(f"some of the last {last} had expired; every process has all of the last {unbroken}")
    oldest = [row for row in oldest if (row["age_ns"] or 0) > _IN_FLIGHT_NS]
    for row in oldest[:_MOST_LINES]:
        where = f" in span {row['span_name']}" if row["span_name"] else ""
        name, age = short_name(row["name"] or "a launch"), row["age_ns"]
        behind = f", with {row['launches'] - 1:,} after it" * (row["launches"] > 1)
        say(f"{row['who']}: {name}{where} has been unconfirmed for {duration(age)}{behind}")
    if rest := len(oldest[_MOST_LINES:]):
        say(f"and {rest:,} more: the view unconfirmed_launches has them all")
    say(f"next: {command_line('summary', folder)}")


def dump(
    trace: arguments.TracePath,
    last: Annotated[
        str, typer.Option(metavar="TIME", help="How much to copy, such as 30s or 5min.")
    ] = "30s",
    output: arguments.Output = None,
    overwrite: arguments.Overwrite = False,
) -> None:
    """Copy the last seconds of a live, hung or ended run into a trace of their own.

    Open spans and unconfirmed launches come along, however old. The run is not disturbed.
    """
    last_s = seconds("--last", last, 0.001)
    bulk.prepare()
    from warpforge._capture.destination import default_folder
    from warpforge._store.dump import dumping
    from warpforge._store.mirror import downloaded

    with contextlib.ExitStack() as stack:
        stack.enter_context(_tidy_when_terminated())
        progress = stack.enter_context(progress_bar("Dumping"))
        source = stack.enter_context(downloaded(trace, progress))
        source.check()
        folder = output or default_folder()
        try:
            covered = dumping.dump(
                source, TraceFolder(folder), last_s, overwrite=overwrite, progress=progress
            )
        except BaseException:
            if not output:
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
            raise
    _tell(folder, covered, last)
