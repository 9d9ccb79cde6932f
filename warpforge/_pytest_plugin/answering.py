"""The process behind `usage.Reader`. It answers each line of its input with a line of JSON."""

import functools
import json
import sys
import time

from warpforge import _machine
from warpforge._capture.contexts import PATIENCE_S
from warpforge._capture.hardware.devices import devices
from warpforge._errors import WarpForgeError
from warpforge._pytest_plugin import measuring
from warpforge._pytest_plugin.usage import Usage
from warpforge._store.trace import Trace

_SETTLING_S = 0.1  # Longer than a collector takes between two flushes.
_ON_AMD = (
    "on AMD, kernels reach the trace only after pytest ends: record pytest with `warpforge run`, "
    "and judge that trace with `warpforge check`"
)


@functools.cache
def _why_no_gpu() -> str | None:
    try:
        return None if devices() else "there is no GPU here"
    except WarpForgeError as error:
        return str(error)


def _latest_test(path: str, session: str, pid: int) -> Usage:
    """The asker has waited for its own kernels. Other processes that still run are waited for."""
    deadline, before = time.monotonic() + PATIENCE_S, None
    while True:
        with Trace(path) as trace:
            look = measuring.latest_test(trace, session, pid)
        settled = look.usage == before and not look.awaited
        if not look.others_run or settled or time.monotonic() > deadline:
            break
        before = look.usage
        time.sleep(_SETTLING_S)
    if look.usage.simulated or look.usage.cycles is not None:  # Vortex needs no collector.
        return look.usage
    if _machine.recorded_vendor() == "amd":
        return look.usage._replace(doubts=[_ON_AMD])
    if not (look.observed or look.usage.doubts) and (reason := _why_no_gpu()):
        return look.usage._replace(doubts=[reason])
    return look.usage


def _answer(path: str, session: str, about: str, pid: int) -> object:
    try:
        if about == "test":
            return _latest_test(path, session, pid)
        with Trace(path) as trace:
            return measuring.whole_session(trace, session)
    except Exception as error:  # Nobody reads this process's standard error.
        return str(error) if isinstance(error, WarpForgeError) else repr(error)


def main(path: str, session: str) -> None:
    while (first := sys.stdin.read(1)) not in ("", "."):
        question = first + sys.stdin.readline().rstrip("\n")
        about, pid, _ = question.split()
        print(question, json.dumps(_answer(path, session, about, int(pid))), flush=True)
