"""`warpforge.trace`."""

import os
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from warpforge._capture import environment, membership
from warpforge._capture.projector_process import ProjectorProcess
from warpforge._errors import WarpForgeError, warn
from warpforge._journal import current, host
from warpforge._journal.layout import TraceFolder

if TYPE_CHECKING:
    import pyarrow as pa

# How long the end of a block waits for a kernel that is still running. After an exception the user
# is more likely to be getting away from a hang.
_PATIENCE_S, _PATIENCE_AFTER_ERROR_S = 30.0, 1.0
_starting = threading.Lock()


def default_folder() -> str:
    stem = os.path.join("runs", time.strftime("%Y%m%d-%H%M%S"))
    names = (f"{stem}-{number}" if number > 1 else stem for number in range(1, 1 << 30))
    return next(name for name in names if not os.path.lexists(name))


def create_or_warn(trace: TraceFolder, *, overwrite: bool, overwrite_hint: str) -> bool:
    """A bad disk is no reason to keep the program from running."""
    try:
        trace.create(overwrite=overwrite, overwrite_hint=overwrite_hint)
    except OSError as error:
        warn(f"cannot write to {trace.given} ({error.strerror}); the program runs on, unrecorded")
        return False
    return True


class Recording:
    """A recording that lasts for one `with` block. Get one from `warpforge.trace`."""

    __module__ = "warpforge"

    def __init__(
        self, path: str | os.PathLike[str] | None, overwrite: bool, api: str, overwrite_hint: str
    ) -> None:
        if api not in environment.API_CHOICES:
            raise WarpForgeError(f'api is {api!r}: it must be "launches" or "all"')
        self._trace = TraceFolder(default_folder() if path is None else path)
        self._overwrite, self._overwrite_hint, self._api = overwrite, overwrite_hint, api
        self._pid: int | None = None
        self._projector: ProjectorProcess | None = None  # Only if this block owns the recording.
        self._saved_variables: dict[str, str | None] = {}
        self._ended = threading.Event()

    @property
    def path(self) -> Path:
        """The trace's folder. Inside another recording, that one's."""
        return Path(self._trace.path)

    def __fspath__(self) -> str:
        return self._trace.path

    def __repr__(self) -> str:
        return f"<warpforge.Recording {self._trace.path}>"

    def subscribe(self, table: str = "kernels") -> "pa.RecordBatchReader":
        """Every row of `table` as Arrow batches, while the program runs.

        The stream ends once the block has, so read it on another thread, or afterwards.
        """
        from warpforge._schema.tables import TABLES
        from warpforge._store.stream import subscribe

        if table not in TABLES:
            raise WarpForgeError(f"no table {table!r}: there are {', '.join(TABLES)}")
        if self._pid is None:
            raise WarpForgeError("subscribe inside the `with` block: nothing is recorded before it")
        return subscribe(self._trace, table, self._ended)

    def __enter__(self) -> Self:
        with _starting:
            if self._pid is not None:
                raise WarpForgeError("a recording is used once: call warpforge.trace() again")
            outer = membership.active and TraceFolder(membership.active.path)
            if outer and not outer.is_stopped():
                self._trace = outer
            elif create_or_warn(
                self._trace, overwrite=self._overwrite, overwrite_hint=self._overwrite_hint
            ):
                self._start()
            self._pid = os.getpid()
        return self

    def _start(self) -> None:
        global _owner
        facts = host.git_facts()
        self._projector, _owner = ProjectorProcess(self._trace.path), self
        setup = environment.setup_for(self._trace, self._api)
        self._saved_variables = {name: os.environ.get(name) for name in setup.variables}
        os.environ.update(setup.variables)
        membership.set_active(membership.Membership(self._trace.path, self._api, facts))
        writer = current.writer()
        if writer and setup.obstacle:
            writer.lose(*setup.obstacle)
            warn(setup.obstacle[1])

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        patience_s = _PATIENCE_AFTER_ERROR_S if kind else _PATIENCE_S
        try:
            if self._projector:
                self._stop(self._projector, patience_s)
            elif self._pid == os.getpid() and (writer := current.writer()):
                writer.drain(patience_s)
        finally:
            self._ended.set()

    def _stop(self, projector: ProjectorProcess, patience_s: float) -> None:
        global _owner
        with _starting:
            writer = current.writer()
            membership.set_active(None)
            self._projector = _owner = None
            for name, value in self._saved_variables.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
            try:
                if writer:
                    writer.stop(patience_s)
            finally:
                self._trace.mark_stopped()
                self._ended.set()
                projector.finish()


_owner: Recording | None = None


def _disown_after_fork() -> None:
    global _owner, _starting
    if _owner and _owner._projector:
        _owner._projector.abandon()
        _owner._projector = None
    _owner, _starting = None, threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_after_fork)


def trace(
    path: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    api: Literal["launches", "all"] = "launches",
) -> Recording:
    """Record the `with` block, and the processes that it starts, into the folder `path`.

    Under `warpforge run`, or inside another `trace()`, the block joins that recording instead.
    `path` defaults to a new folder under `runs/`. With `overwrite`, a trace that is already there
    is replaced. `api="all"` records every CUDA call, and not only launches, copies and waits.
    """
    return Recording(path, overwrite, api, "pass overwrite=True")
