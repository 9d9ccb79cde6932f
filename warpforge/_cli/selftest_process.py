"""Starts `selftest_worker` and hears what it says, whether it then ends, crashes or hangs."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from warpforge import _machine
from warpforge._backends.selftest import Size
from warpforge._backends.selftest_recording import Query
from warpforge._capture.environment import TRACE_VARIABLE
from warpforge._cli import selftest_worker
from warpforge._cli.arguments import open_trace
from warpforge._cli.terminal import counted, printable
from warpforge._errors import WarpForgeError
from warpforge._profilers.recording.rehearsal import ending

Message = dict[str, Any]

_SILENCE_S = 600  # After so long without a word, a part is taken to hang.
_POLL_S = 0.1
_GRACE_S = 10
_LINES_KEPT = 3


class Line(NamedTuple):
    mark: str  # ok, skip or FAIL; or none, for a fact.
    text: str
    details: Sequence[str] = ()


def tally(subject: str, cases: int, failures: Sequence[str], *facts: str) -> Line:
    passed = f"{subject}: {cases - len(failures)} of {counted(cases, 'case')}"
    return Line("FAIL" if failures else "ok", ", ".join([passed, *facts]), failures)


@dataclass
class Answer:
    told: Message = field(default_factory=dict)  # The latest of each thing that it said.
    status: int | None = None  # None if it hung.
    said: list[str] = field(default_factory=list)  # The end of its standard error.

    def failure(self, subject: str) -> Line | None:
        if "error" in self.told:
            return Line("FAIL", f"{subject}: {self.told['error']}")
        if self.status == 0 and "done" in self.told:
            return None
        how = "hung" if self.status is None else f"ended with {ending(self.status)}"
        doing = self.told.get("doing", "starting")
        return Line("FAIL", f"{subject}: its process {how}, at: {doing}", self.said)

    def excuse(self, subject: str, *, required: bool) -> Line | None:
        """If it lacked something that the machine need not have."""
        if self.told.get("absent") and not required:
            return Line("skip", f"{subject}: {self.told['error']}")
        return None


def _heard(process: "subprocess.Popen[bytes]", output: IO[bytes]) -> Iterator[str]:
    """Its whole lines as they come, until it has ended or has been silent for too long."""
    offset, rest, heard_s = 0, b"", time.monotonic()
    while process.returncode is None and time.monotonic() - heard_s < _SILENCE_S:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_S)
        while news := os.pread(output.fileno(), 1 << 16, offset):
            *lines, rest = (rest + news).split(b"\n")
            yield from (line.decode(errors="replace") for line in lines)
            offset, heard_s = offset + len(news), time.monotonic()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):  # `run` passes the first one on.
        process.send_signal(number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)


class Examiner:
    """Of one device of one backend."""

    def __init__(self, backend: str, device: int, size: Size, *, verbose: bool = False) -> None:
        self._backend, self._device, self._size, self._verbose = backend, device, size, verbose

    def _listen(
        self, answer: Answer, part: str, launcher: Sequence[str] = (), /, **job: object
    ) -> Iterator[Message]:
        """Gives each message, and fills in `answer`."""
        job |= {"part": part, "backend": self._backend, "device": self._device, "size": self._size}
        command = [*launcher, sys.executable, "-m", selftest_worker.__name__, json.dumps(job)]
        variables = dict(os.environ)
        if part == "record" and self._backend != "vortex":
            variables[_machine.VENDOR_VARIABLE] = self._backend
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=variables
            )
            try:
                for line in _heard(process, output):
                    if message := selftest_worker.message_in(line):
                        answer.told |= message
                        yield message
                answer.status = process.returncode
            finally:
                _stop(process)
            errors.seek(0)
            lines = errors.read().decode(errors="replace").splitlines()
        said = [line for line in lines if line.strip()]
        for line in said if self._verbose else ():
            print(printable(line), file=sys.stderr)
        answer.said = said[-_LINES_KEPT:]

    def _ask(self, part: str, launcher: Sequence[str] = (), **job: object) -> Answer:
        answer = Answer()
        for _ in self._listen(answer, part, launcher, **job):
            pass
        return answer


def already_recorded(subject: str) -> Line | None:
    """A `trace()` would join that recording, and have no trace of its own to be checked."""
    if os.environ.get(TRACE_VARIABLE):
        return Line("skip", f"{subject}: selftest is itself being recorded")
    return None


@contextlib.contextmanager
def scratch_trace() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="warpforge-", ignore_cleanup_errors=True) as parent:
        yield os.path.join(parent, "trace")


def judge_trace(subject: str, answer: Answer, folder: str, judge: Callable[[Query], Line]) -> Line:
    if failure := answer.failure(subject):
        return failure
    try:
        with open_trace(folder) as trace:
            return judge(lambda text: trace.sql(text).to_pylist())
    except (WarpForgeError, OSError) as error:
        return Line("FAIL", f"{subject}: its trace cannot be read: {error}", answer.said)
