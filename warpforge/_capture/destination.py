"""Choosing and making the folder that a recording goes into."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from warpforge._errors import warn
from warpforge._journal import claims, host
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._schema.events import ENVIRONMENT


def default_folder() -> str:
    """A new folder under `runs/`. Making it is what keeps it from a process started with us."""
    stem = os.path.join("runs", time.strftime("%Y%m%d-%H%M%S"))
    for number in range(1, 1 << 30):
        name = f"{stem}-{number}" if number > 1 else stem
        try:
            os.makedirs(name)
        except FileExistsError:
            continue
        except OSError:  # It is met again, and reported, when the trace is made.
            pass
        break
    return name


def _job_and_rank() -> tuple[str, int] | None:
    """Ranks that one launcher has started on this host give the same job."""
    ranks = (os.environ.get(name, "") for name in ENVIRONMENT["rank"])
    rank = next((int(text) for text in ranks if text.isascii() and text.isdigit()), None)
    try:
        with open(f"/proc/{os.getppid()}/stat", "rb") as file:
            parent_started = int(file.read().rpartition(b")")[2].split()[19])
    except OSError:
        return None
    return None if rank is None else (f"job-{host.boot_id()}-{os.getppid()}-{parent_started}", rank)


@contextlib.contextmanager
def _one_at_a_time(path: str) -> Iterator[None]:
    os.makedirs(path, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _create_or_join(
    trace: TraceFolder, upkeep: Upkeep, *, overwrite: bool, overwrite_hint: str
) -> None:
    member = None if os.path.isfile(trace.path) else _job_and_rank()
    if member is None:
        trace.create(overwrite=overwrite, overwrite_hint=overwrite_hint)
        upkeep.save(trace)
        return
    job, rank = member
    with _one_at_a_time(trace.path):
        # A rank that has been here before is starting a second recording.
        if not claims.agreed_value(trace, job) or claims.agreed_value(trace, f"{job}-{rank}"):
            trace.create(overwrite=overwrite, overwrite_hint=overwrite_hint)
            upkeep.save(trace)
        for key in (job, f"{job}-{rank}"):
            claims.propose_value(trace, key, 1)


def prepare(trace: TraceFolder, upkeep: Upkeep, *, overwrite: bool, overwrite_hint: str) -> bool:
    """Make the trace, or join that of a sibling rank. A bad disk is a warning, and False."""
    try:
        _create_or_join(trace, upkeep, overwrite=overwrite, overwrite_hint=overwrite_hint)
    except OSError as error:
        warn(f"cannot write to {trace.given} ({error.strerror}); the program runs on, unrecorded")
        return False
    return True
