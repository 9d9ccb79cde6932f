"""Runs a command with recording switched on, and projects its journal meanwhile."""

import os
import shutil
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from warpforge import _threads
from warpforge._capture import destination, environment, services
from warpforge._capture.attribution import Attribution
from warpforge._capture.companion import Companion, handover
from warpforge._capture.roofs import store_ceilings
from warpforge._capture.signals import SignalRelay
from warpforge._errors import WarpForgeError, warn
from warpforge._journal import host
from warpforge._journal.file_writer import FileWriter
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._store import keeper


@dataclass(frozen=True)
class Outcome:
    code: int  # The exit code, or minus the signal.
    trace: TraceFolder | None  # None if the disk would not have one.
    unfinished: str | None = None  # Why the tables are not complete.
    is_guest: bool = False  # Another rank made the trace, and speaks for it.


class Start(NamedTuple):
    command: Sequence[str]
    variables: dict[str, str]


class Recorder(Protocol):
    """A tool outside the program that records its GPU work, in the collector's place.

    These are called in order, and none raises.
    """

    def rehearse(self, variables: Mapping[str, str]) -> None:
        """There is no trace yet, and Ctrl-C still ends the run."""

    def prepare(self, writer: FileWriter, plain: Start) -> Start:
        """Completes `plain`, which runs the program alone, and gives what to start instead."""

    def started(self, writer: FileWriter) -> None: ...

    def failed_to_start(self, code: int) -> bool:
        """Whether the tool has ended without running the program, which then runs alone."""

    def ended(self, writer: FileWriter, pid: int, code: int) -> int:
        """Gives the program's code."""

    def finish(self, trace: TraceFolder, progress: Callable[[int, int], None]) -> None:
        """The writer is closed, and the projector has ended."""


class _Projecting(_threads.Thread):
    """No fault in here may change the program's status."""

    def __init__(
        self, trace: TraceFolder, writer: FileWriter, progress: Callable[[int, int], None]
    ) -> None:
        super().__init__(name="warpforge-projector", daemon=True)
        self._trace, self._writer, self._progress = trace, writer, progress
        self.ended = threading.Event()
        self.failure: str | None = None

    def _has_ended(self, wait_s: float) -> bool:
        self._writer.tend()
        return self.ended.wait(wait_s)

    def run(self) -> None:
        try:
            from warpforge._store.projector import follow  # Slow, so after the program has started.

            follow(self._trace, self._has_ended, self._progress)
        except Exception as error:
            self.failure = getattr(error, "strerror", None) or str(error) or repr(error)


def _withdraw(trace: TraceFolder, writer: FileWriter | None) -> None:
    """A run that never began leaves no trace, unless other ranks may be in it."""
    if not os.path.isdir(trace.job):
        if writer:
            writer.abandon()
        trace.remove()
    elif writer:
        writer.close("stopped")


def _open_writer(trace: TraceFolder, command: Sequence[str], facts: bytes) -> FileWriter | None:
    try:
        return FileWriter(trace, "launcher", command, facts + host.git_facts())
    except OSError as error:
        trace.warn_of_disk(error)
        _withdraw(trace, None)
        return None


def _spawn(start: Start, relay: SignalRelay) -> "subprocess.Popen[bytes]":
    try:
        # Descriptors that were passed to us, such as make's job server, are the program's.
        program = subprocess.Popen(start.command, env=start.variables, close_fds=False)
    except OSError as error:
        raise WarpForgeError(f"cannot run {start.command[0]!r}: {error.strerror}") from error
    relay.pass_on_to(program)
    return program


def _use_collector(
    writer: FileWriter, variables: dict[str, str], api: str, wanted: services.Services, torch: bool
) -> Attribution | None:
    setup = environment.setup_for(writer.trace, api, wanted)
    variables |= setup.variables
    if setup.obstacle:
        writer.lose(*setup.obstacle)
        warn(setup.obstacle[1])
    elif torch:
        attribution = Attribution(writer.trace)
        variables |= attribution.variables(variables)
        return attribution
    return None


def run(
    command: Sequence[str],
    output: str | None,
    *,
    overwrite: bool,
    api: str,
    wanted: services.Services,
    progress: Callable[[int, int], None],
    companion: Companion | None = None,
    torch: bool = False,
    recorder: Recorder | None = None,
    upkeep: Upkeep | None = None,
    started: Callable[[TraceFolder], None] | None = None,
) -> Outcome:
    if not command:
        raise WarpForgeError("there is no command to run: try `warpforge run -- python train.py`")
    if shutil.which(command[0]) is None:
        problem = "it is not executable" if os.path.exists(command[0]) else "no such command"
        raise WarpForgeError(f"cannot run {command[0]!r}: {problem}")
    plain = start = Start(command, environment.as_given())
    if recorder:
        recorder.rehearse(plain.variables)
    else:
        services.check_against_devices(wanted)
    trace = TraceFolder(output or destination.recording_folder(command))
    handed = handover(exported=bool(companion))
    hint = "pass --overwrite"
    entry = destination.prepare(
        trace, upkeep or Upkeep(), overwrite=overwrite, overwrite_hint=hint, command=command
    )
    is_guest = entry is destination.Entry.JOINED
    writer = _open_writer(trace, command, handed.facts) if entry else None
    attribution = projecting = None
    if writer:
        keeper.start(trace)
        plain.variables.update(handed.variables)
        if recorder:
            start = recorder.prepare(writer, plain)
        else:
            attribution = _use_collector(writer, plain.variables, api, wanted, torch)
        if words := services.in_words(wanted):
            writer.log("collector", "info", f"started {words}", None)
    with SignalRelay() as relay:
        try:
            program = _spawn(start, relay)
            if writer:
                keeper.watch_children(trace)
                projecting = _Projecting(trace, writer, progress)
                if companion:
                    companion.start(trace)
                projecting.start()
                if started:
                    started(trace)
                if recorder:
                    recorder.started(writer)
            code = program.wait()
            if recorder and not relay.has_heard and recorder.failed_to_start(code):
                program = _spawn(plain, relay)
                code = program.wait()
        except WarpForgeError:
            if projecting:
                projecting.ended.set()
                projecting.join()
            if writer:
                _withdraw(trace, writer)
            raise
        if writer:
            if attribution:
                attribution.conclude(writer)
            if recorder:
                code = recorder.ended(writer, program.pid, code)
            writer.close("signal" if code < 0 else "exited", abs(code))
    if not projecting:
        return Outcome(code, trace=None)
    try:
        try:
            if wanted.counters and code >= 0 and not recorder:
                store_ceilings(trace)
        finally:
            projecting.ended.set()
        if recorder:
            projecting.join()
            recorder.finish(trace, progress)
        if companion:
            companion.finish()
        projecting.join()
    except KeyboardInterrupt:
        return Outcome(code, trace, "interrupted" * projecting.is_alive() or None, is_guest)
    return Outcome(code, trace, projecting.failure, is_guest)
