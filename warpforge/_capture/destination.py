"""Choosing and making the folder that a recording goes into, alone or with the job's other ranks.

`journal/job/` has an empty file for the job's key, and one for each seat that a rank has taken.
"""

import contextlib
import dataclasses
import enum
import os
import time
from collections import Counter
from collections.abc import Sequence

from warpforge._capture import jobs
from warpforge._capture.jobs import Job
from warpforge._errors import WarpForgeError, warn
from warpforge._journal import gate, liveness
from warpforge._journal.layout import SCAFFOLD, TraceFolder, list_folder
from warpforge._journal.upkeep import Upkeep

# Where a job has no id of its own: how long after its trace fell silent a rank may still join it,
LATEST_JOIN_S = 600.0
LATEST_START_S = 30.0  # and may have been started. The ranks of one launch run at the same time.
REPLACEMENT_WAIT_S = 20.0  # For the ranks that survived a restart to show that the job goes on.
_recordings = Counter[tuple[int, str]]()  # That this process has had, in each folder.


class Entry(enum.Enum):
    MADE = enum.auto()
    JOINED = enum.auto()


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


def _has(trace: TraceFolder, name: str | None) -> bool:
    with contextlib.suppress(OSError):  # To open a folder is what makes NFS look at it anew.
        os.close(os.open(trace.job, os.O_RDONLY))
    return name is not None and os.path.exists(os.path.join(trace.job, name))


def _claim(trace: TraceFolder, name: str | None) -> bool:
    if name is not None:
        try:
            os.close(os.open(os.path.join(trace.job, name), os.O_CREAT | os.O_EXCL, 0o666))
        except (FileExistsError, FileNotFoundError):
            return False
    return True


def _was_in_use(trace: TraceFolder, within_s: float) -> bool:
    """Whether it is being recorded, or was that long ago. Thousands of ranks may ask at once."""
    if trace.is_alive(0):
        return True
    since_s = (trace.now_s() or time.time()) - within_s
    with contextlib.suppress(OSError):
        if os.stat(trace.job).st_mtime > since_s:
            return True
    return any(trace.is_alive(s) or liveness.last_sign_s(trace, s) > since_s for s in trace.slots())


def _has_room(trace: TraceFolder, job: Job) -> bool:
    """Whether the trace is this job's, and has yet to meet this rank."""
    if not _has(trace, job.key) or _has(trace, job.seat):
        return False
    within_s = min(jobs.age_s(with_wrappers=True) + LATEST_START_S, LATEST_JOIN_S)
    return job.is_unique or _was_in_use(trace, within_s)


def _may_be_another_launch(trace: TraceFolder, job: Job) -> bool:
    """Whether all in the trace had ended before this process began, and only a name ties them."""
    if (job.is_unique and job.seat) or not _has(trace, job.key) or _has(trace, job.agent):
        return False
    return bool(trace.segments(0)) and not _was_in_use(trace, jobs.age_s(with_wrappers=False))


def _take_seat(trace: TraceFolder, job: Job) -> bool:
    if _has(trace, job.agent):
        _claim(trace, job.key)  # For nodes that are new since the restart.
        _claim(trace, job.seat)
        return True
    return _has_room(trace, job) and _claim(trace, job.seat)


def _is_running(trace: TraceFolder, job: Job) -> bool:
    if not (job.may_replace and _has(trace, job.key)):
        return False
    return not any(map(trace.segments, trace.slots())) or liveness.proves_alive(trace)


def _replace_a_node(trace: TraceFolder, job: Job) -> bool:
    """A node that an elastic job takes on looks like a new launch, but for the others' going on."""
    deadline = time.monotonic() + REPLACEMENT_WAIT_S
    while job.may_replace and trace.exists() and _was_in_use(trace, LATEST_JOIN_S):
        if _take_seat(trace, job) or _is_running(trace, job):
            return True
        if not job.agent or time.monotonic() > deadline:  # Only workers are restarted.
            break
        time.sleep(0.25)
    return False


def _job_at(trace: TraceFolder, job: Job) -> Job:
    """A process's second recording in a folder is no part of its first."""
    again = _recordings[os.getpid(), trace.path]
    if not again or job.seat is None:
        return job
    key, seat = f"{job.key}-{again}", f"{job.seat}-{again}"
    return dataclasses.replace(job, key=key, seat=seat, agent=None, may_replace=False)


def recording_folder(command: Sequence[str] = ()) -> str:
    """As `default_folder`, but the ranks of a job come to the same one."""
    job = jobs.current(command)
    if job is None or job.folder is None:
        return default_folder()
    stem = os.path.join("runs", job.folder)
    for number in range(1, 1 << 30):
        trace = TraceFolder(f"{stem}-{number}" if number > 1 else stem)
        here = _job_at(trace, job)
        with contextlib.suppress(OSError):  # It is met again, and reported, when the trace is made.
            # In the order in which a sibling that is making it would change them.
            if os.path.isfile(trace.path) or (
                any(not name.startswith(SCAFFOLD) for name in list_folder(trace.path))
                and not gate.is_shut(trace.path)
                and not _has(trace, here.agent)
                and not (_has_room(trace, here) or _is_running(trace, here))
            ):
                continue
        break
    return trace.given


def _make(trace: TraceFolder, upkeep: Upkeep, *, overwrite: bool, overwrite_hint: str) -> None:
    if not overwrite and trace.exists() and any(map(trace.is_alive, trace.slots())):
        raise WarpForgeError(
            f"{trace.given} already holds a trace, which is still being recorded: name another "
            f"folder, or, to share one, give all of the job's processes the same {jobs.VARIABLE}"
        )
    trace.create(overwrite=overwrite, overwrite_hint=overwrite_hint)
    upkeep.save(trace)


def _enter(
    trace: TraceFolder, job: Job, upkeep: Upkeep, *, overwrite: bool, overwrite_hint: str
) -> Entry:
    entry, is_doubtful = Entry.JOINED, _may_be_another_launch(trace, job)
    if not (_take_seat(trace, job) or _replace_a_node(trace, job)):
        with gate.passing(trace.path, lambda: _take_seat(trace, job)) as is_inside:
            if is_inside and not (_take_seat(trace, job) or _is_running(trace, job)):
                _make(trace, upkeep, overwrite=overwrite, overwrite_hint=overwrite_hint)
                os.mkdir(trace.job)
                for name in (job.seat, job.key, job.agent):  # The key lets the others in.
                    _claim(trace, name)
                entry = Entry.MADE
    _claim(trace, job.agent)
    _recordings[os.getpid(), trace.path] += 1
    if entry is Entry.JOINED and is_doubtful:
        warn(
            f"this adds to {trace.given}, which an earlier process of the same job has recorded: "
            f"if this is another launch, give it a new {jobs.VARIABLE}"
        )
    if entry is Entry.JOINED and upkeep not in (Upkeep(), Upkeep.load(trace)):
        warn(f"this rank joins {trace.given}, whose sampling, limits and upload hold")
    return entry


def prepare(
    trace: TraceFolder,
    upkeep: Upkeep,
    *,
    overwrite: bool,
    overwrite_hint: str,
    command: Sequence[str] = (),
) -> Entry | None:
    """Make the trace, or join that of the job's other ranks. A bad disk is a warning, and None."""
    trace.check_local()
    job = None if os.path.isfile(trace.path) else jobs.current(command)
    try:
        if job is None:
            _make(trace, upkeep, overwrite=overwrite, overwrite_hint=overwrite_hint)
            return Entry.MADE
        job = _job_at(trace, job)
        return _enter(trace, job, upkeep, overwrite=overwrite, overwrite_hint=overwrite_hint)
    except OSError as error:
        warn(f"cannot write to {trace.given} ({error.strerror}); the program runs on, unrecorded")
        return None
