"""Asks a process of its own what the tests used.

Reading a trace takes NumPy, Arrow, DuckDB and threads. Among the tests, those would meet their
mocks, warning filters and forks, and hide their missing imports.
"""

import json
import os
from collections.abc import Iterator, Sequence
from select import select
from typing import Any, NamedTuple

from warpforge._capture.contexts import PATIENCE_S
from warpforge._errors import WarpForgeError
from warpforge._sidecar import Sidecar

_ANSWER_WAIT_S = 5 * PATIENCE_S


class Usage(NamedTuple):
    """The GPU work that one test launched."""

    kernels: int
    copies: int
    gpu_ns: int | None
    untimed: int  # Kernels and copies that `gpu_ns` lacks.
    heaviest: list[tuple[str, int, int | None]]  # Name, count and time.
    doubts: list[str]  # Why there may have been more.
    simulated: int = 0  # Kernels that have no time, as a simulator ran them.
    cycles: int | None = None  # Of the kernels on Vortex.
    uncounted: int = 0  # Kernels that `cycles` lacks.
    most_cycles: Sequence[tuple[str, int, int]] = ()  # Name, count and cycles.


class Reader(Sidecar):
    def __init__(self, trace: str, session: str) -> None:
        super().__init__("warpforge._pytest_plugin.answering", trace, session)

    def _lines(self, question: str) -> Iterator[bytes]:
        if not (self._process and self._process.stdout):
            return
        os.write(self._pipe[1], f"{question}\n".encode())
        answers, pending = self._process.stdout.fileno(), b""
        while select([answers], [], [], _ANSWER_WAIT_S)[0] and (more := os.read(answers, 1 << 16)):
            *lines, pending = (pending + more).split(b"\n")
            yield from lines

    def _ask(self, about: str) -> Any:
        # A timeout or Ctrl-C may have left an earlier answer unread.
        question = f"{about} {os.getpid()} {os.urandom(8).hex()}"
        for line in self._lines(question):
            if line.startswith(question.encode()):
                answer = json.loads(line[len(question) :])
                if isinstance(answer, str):
                    raise WarpForgeError(answer)
                return answer
        raise WarpForgeError("the process that reads the trace does not answer")

    def latest_test(self) -> Usage:
        """Of the test that this process has just run."""
        return Usage(*self._ask("test"))

    def whole_session(self) -> dict[str, Any]:
        return dict(self._ask("session"))
