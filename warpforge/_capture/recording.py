"""A recording that lasts for a `with` block."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from warpforge import _machine
from warpforge._capture import (
    attribution,
    destination,
    environment,
    membership,
    native,
    on_amd,
    services,
)
from warpforge._capture.companion import Companion, handover
from warpforge._capture.contexts import (
    PATIENCE_AFTER_ERROR_S,
    PATIENCE_S,
    Context,
    wait_for_device,
)
from warpforge._capture.roofs import store_ceilings
from warpforge._capture.salting import switch
from warpforge._capture.services import Options, Services
from warpforge._capture.uploading import LiveUpload
from warpforge._errors import WarpForgeError, warn
from warpforge._journal import current, host, stop_marker
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._sidecar import Sidecar
from warpforge._store.ring_lead import await_keeper

if TYPE_CHECKING:
    import pyarrow as pa

    from warpforge._store.subscription import Subscription

_PROJECTOR_WAIT_S = 60.0


class _OwnRecording:
    """A recording that this process started. It lasts until the last block that uses it ends."""

    def __init__(
        self, trace: TraceFolder, api: str, wanted: Services, *, exported: bool, is_amd: bool
    ) -> None:
        self.blocks, self.has_counted, self._trace = 0, bool(wanted.counters), trace
        self._is_amd = is_amd
        handed = handover(exported=exported)
        facts, self._marker = handed.facts + host.git_facts(), stop_marker.new_path(trace)
        # If it cannot run, nothing is lost: the first reader projects the trace.
        self.projector = Sidecar(
            "warpforge._store.daemon", trace.path, self._marker, heard=Upkeep.load(trace).is_ring
        )
        self.upload = LiveUpload()
        self.upload.start(trace)
        await_keeper(trace)
        if is_amd:
            setup = environment.Setup(environment.for_spans(trace, api), None)
        else:
            setup = environment.setup_for(trace, api, wanted)
        variables = setup.variables | handed.variables | {stop_marker.VARIABLE: self._marker}
        self._saved_variables = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)
        membership.set_active(membership.Membership(trace.path, api, facts))
        writer = current.writer()
        if writer and setup.obstacle:
            writer.lose(*setup.obstacle)
            warn(setup.obstacle[1])
        if writer and (words := services.in_words(wanted)):
            writer.log("collector", "info", f"started {words}", None)
        is_salting = wanted.salt and not is_amd and not setup.obstacle
        self._stop_salting = switch.turn_on(native.library_path()) if is_salting else None
        self._monitor = on_amd.monitor(writer, wanted, by_default=True) if is_amd else None
        if is_amd:
            on_amd.note_lone_trace(writer)
            on_amd.note_services(writer, wanted)

    def start_monitor(self) -> None:
        if self._monitor:
            self._monitor.start()

    def stop(self, *, hurried: bool) -> None:
        writer = current.writer()
        if self._stop_salting:
            self._stop_salting()
        membership.set_active(None)
        for name, value in self._saved_variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        try:
            with contextlib.ExitStack() as ending:
                if writer:
                    ending.callback(writer.stop)
                if self._monitor:
                    self._monitor.stop(PATIENCE_AFTER_ERROR_S if hurried else PATIENCE_S)
                if not self._is_amd and on_amd.was_used(self._trace):
                    on_amd.note_lone_trace(writer)
        finally:
            stop_marker.place(self._marker)
            try:
                if self.has_counted and not hurried and not self._is_amd:
                    store_ceilings(self._trace)
            finally:
                self.projector.finish(_PROJECTOR_WAIT_S)
                if problem := self.upload.finish():
                    warn(problem)


_own: _OwnRecording | None = None
_companions: list[Companion] = []
_changing = threading.Lock()


def _disown_after_fork() -> None:
    global _own, _changing
    if _own:
        _own.projector.abandon()
        _own.upload.abandon()
    while _companions:
        _companions.pop().abandon()
    _own, _changing = None, threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_after_fork)


class Recording:
    """A recording that lasts for one `with` block. Get one from `warpforge.trace`."""

    __module__ = "warpforge"

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        overwrite: bool,
        api: str,
        overwrite_hint: str,
        companion: Companion | None = None,
        wanted: Services | None = None,
        *,
        torch: bool = False,
        upkeep: Upkeep | None = None,
    ) -> None:
        if api not in environment.API_CHOICES:
            raise WarpForgeError(f'api is {api!r}: it must be "launches" or "all"')
        if path is not None and "\0" in os.fsdecode(path):
            raise WarpForgeError(f"path is {path!r}: a path cannot hold a NUL")
        self._trace = None if path is None else TraceFolder(path)
        self._overwrite, self._overwrite_hint, self._api = overwrite, overwrite_hint, api
        self._companion, self._torch = companion, torch
        self._attribution: attribution.BlockAttribution | None = None
        self._pid: int | None = None
        self._counted = False
        self._ended = threading.Event()
        self._subscriptions: list[Subscription] = []
        self._services = wanted or Services()
        self._contexts: list[Context] = []  # Those that have been started, and may still run.
        self._has_counted = self._has_paused = False
        self._is_amd = _machine.recorded_vendor() == "amd"
        self._upkeep = upkeep or Upkeep()
        if self._is_amd:
            on_amd.refuse_steering(self._upkeep)
        services.check_against_devices(self._services)

    def _folder(self) -> TraceFolder:
        if self._trace is None or self._pid is None:
            raise WarpForgeError("use a recording inside the `with` block, or after it")
        return self._trace

    @property
    def path(self) -> Path:
        """The trace's folder. Inside another recording, that one's."""
        return Path(self._folder().path)

    def __fspath__(self) -> str:
        return self._folder().path

    @property
    def services(self) -> Services:
        """What this block was asked to do beyond tracing."""
        return self._services

    def _require_running(self, action: str) -> None:
        if self._pid != os.getpid() or self._ended.is_set():
            raise WarpForgeError(
                f"{action} inside the recording's `with` block, in the process that entered it"
            )

    def _note_start(self, context: Context) -> None:
        self._require_running("start a context")
        self._contexts = [*(other for other in self._contexts if other.running), context]
        self._has_counted |= bool(context.services.counters) and not self._is_amd

    def context(self, **wanted: Unpack[Options]) -> Context:
        """More services, which run in this process from when the context is started."""
        made = services.from_options(wanted)
        if not services.describe(made):
            raise WarpForgeError(
                "a context needs a service: counters, pc_sampling, device_counters, monitor or salt"
            )
        services.check_against_devices(made)
        return Context(made, self._note_start, is_amd=self._is_amd)

    def _set_paused(self, paused: bool) -> None:
        if (writer := current.writer()) and writer.paused != paused:
            if paused:
                wait_for_device(writer, PATIENCE_S)
            self._has_paused = paused
            writer.pause(paused, PATIENCE_S)

    def pause(self) -> None:
        """Stop recording this process's GPU work, once what it has launched has finished.

        Every service stops with it. Spans and logs go on.
        """
        self._require_running("pause")
        self._set_paused(True)

    def resume(self) -> None:
        self._require_running("resume")
        self._set_paused(False)

    def subscribe(
        self, table: str = "kernels", *, where: Mapping[str, object] | None = None
    ) -> "pa.RecordBatchReader":
        """The rows of `table` as Arrow batches, while the program runs.

        `where` maps columns to what they must hold: a value, None, a compiled regular expression,
        `slice(least, beyond)`, or a list of which any will do. The stream ends once the block has,
        so read it on another thread, or afterwards.
        """
        from warpforge._store.stream import subscribe
        from warpforge._store.subscriber_filter import Filter

        wanted = Filter(table, where)
        return subscribe(self._folder(), wanted, self._ended)

    def listen(
        self,
        callback: Callable[[Any], object],
        table: str = "kernels",
        *,
        where: Mapping[str, object] | None = None,
        records: bool = False,
    ) -> "Subscription":
        """Have `callback` called, on a thread of its own, with what `subscribe` would give.

        It gets Arrow batches, or with `records` a dict for each row. The end of the block waits,
        for a bounded time, until it has had them all.
        """
        from warpforge._store.subscriber_filter import Filter
        from warpforge._store.subscription import Subscription

        wanted, trace = Filter(table, where), self._folder()
        if self._pid != os.getpid():
            raise WarpForgeError(
                "this recording's block is the parent process's: to listen in a forked child, "
                "enter warpforge.trace() there"
            )
        made = Subscription(trace, wanted, self._ended, callback, records=records)
        self._subscriptions.append(made)
        return made

    def __enter__(self) -> Self:
        own_services = self._join()
        try:
            if _own and self._counted:
                _own.start_monitor()
            if self._torch and self._is_amd:
                on_amd.note_torch(current.writer())
            elif self._torch and membership.active and not os.environ.get(attribution.VARIABLE):
                self._attribution = attribution.BlockAttribution(self._folder())
            if own_services and services.describe(own_services):
                Context(own_services, self._note_start, is_amd=self._is_amd).start()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def _join(self) -> Services | None:
        """Returns the services that the recording does not give this process by itself."""
        global _own
        left: Services | None = self._services
        with _changing:
            if self._pid is not None:
                raise WarpForgeError("a recording is used once: call warpforge.trace() again")
            if membership.active and not stop_marker.is_placed():
                self._trace = TraceFolder(membership.active.path)
                if self._upkeep not in (Upkeep(), Upkeep.load(self._trace)):
                    warn("this block joins a recording, whose sampling, limits and upload hold")
            else:
                self._trace = self._trace or TraceFolder(destination.recording_folder())
                if destination.prepare(
                    self._trace,
                    self._upkeep,
                    overwrite=self._overwrite,
                    overwrite_hint=self._overwrite_hint,
                ):
                    inherited, left = services.split_for_children(self._services)
                    kind = {"exported": bool(self._companion), "is_amd": self._is_amd}
                    _own = _OwnRecording(self._trace, self._api, inherited, **kind)
            if self._companion and membership.active:
                self._companion.start(self._trace)
                _companions.append(self._companion)
            if _own:
                _own.blocks += 1
                self._counted = True
            self._pid = os.getpid()
        return left

    @staticmethod
    def _stop_context(context: Context, patience_s: float, error_type: object, *_: object) -> None:
        context._stop(PATIENCE_AFTER_ERROR_S if error_type else patience_s)

    def _resume_for_others(self) -> None:
        is_last = _own and self._counted and _own.blocks == 1
        if self._has_paused and not is_last:  # The recording that it joined goes on.
            self._set_paused(False)

    def _wind_down(self, *, hurried: bool) -> None:
        patience_s = PATIENCE_AFTER_ERROR_S if hurried else PATIENCE_S
        writer = current.writer()
        with contextlib.ExitStack() as ending:  # All of it, even if a wait is interrupted.
            ending.callback(self._resume_for_others)
            if self._attribution:
                ending.callback(self._attribution.stop, writer)
            for context in reversed(self._contexts):
                ending.push(functools.partial(self._stop_context, context, patience_s))
            if writer:
                wait_for_device(writer, patience_s)
        if _own:
            _own.has_counted |= self._has_counted
        elif writer and self._has_counted and not hurried:
            store_ceilings(writer.trace, writer)

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        global _own
        if self._pid != os.getpid():  # A forked child, leaving through its parent's block.
            return
        try:
            self._wind_down(hurried=kind is not None)
        finally:
            try:
                with _changing:
                    if _own and self._counted:
                        _own.blocks -= 1
                        if not _own.blocks:
                            ending, _own = _own, None
                            ending.stop(hurried=kind is not None)
            finally:
                self._ended.set()
                if self._companion and self._companion in _companions:
                    self._companion.finish()
                    _companions.remove(self._companion)
                if self._subscriptions:
                    from warpforge._store.subscription import finish

                    finish(self._subscriptions, hurried=kind is not None)
