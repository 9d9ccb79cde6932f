"""Finds the GPUs that a trace used, and gives each its ceilings once."""

import glob
import os
import re
from pathlib import Path

from warpforge._capture.ceilings import cache, postscript
from warpforge._capture.ceilings.figures import Outcome, unit_of
from warpforge._capture.ceilings.measuring import measure
from warpforge._errors import WarpForgeError
from warpforge._journal import claims
from warpforge._journal.layout import TraceFolder, list_folder
from warpforge._journal.writer import Value, Writer

_DEVICE_CLAIM = re.compile(r"device-(GPU-[0-9a-f-]{36})")
_DRIVER_PAGES = "/proc/driver/nvidia/gpus/*/information"


def _devices(trace: TraceFolder) -> dict[str, int]:
    """The trace's key for each uuid."""
    matches = map(_DEVICE_CLAIM.fullmatch, list_folder(os.path.join(trace.journal, "agreed")))
    names = {match[1]: match[0] for match in matches if match}
    if len(list_folder(os.path.join(trace.journal, "hosts"))) > 1:  # Each measures its own.
        pages = "".join(Path(page).read_text() for page in glob.glob(_DRIVER_PAGES))
        names = {uuid: name for uuid, name in names.items() if uuid in pages}
    keys = {uuid: claims.agreed_value(trace, name) for uuid, name in names.items()}
    return {uuid: key for uuid, key in keys.items() if key is not None}


def _claim(trace: TraceFolder, key: str) -> str | None:
    """The file that makes `key` ours. None if it was taken, now or by an earlier call."""
    path = os.path.join(trace.journal, "agreed", key)
    try:
        with open(path, "xb") as file:
            file.write(b"1\n")
    except FileExistsError:
        return None
    return path


def _write(trace: TraceFolder, to: Writer | int, device: int, outcome: Outcome) -> None:
    rows: list[dict[str, Value]] = []
    claimed = []
    try:
        for name, figure in outcome.figures.items():
            if path := _claim(trace, f"ceiling-{device}-{name}"):
                claimed.append(path)
                words = {"name": name, "unit": unit_of(name), "origin": "warpforge"}
                rows.append(figure._asdict() | words | {"device": device})
        if isinstance(to, Writer):
            for row in rows:
                to.emit("ceiling", **row)
        elif rows:
            postscript.append(trace, to, "ceiling", rows)
    except BaseException:
        for path in claimed:
            os.unlink(path)
        raise
    if not outcome.problems:
        _claim(trace, f"ceilings-{device}")


def _store(trace: TraceFolder, writer: Writer | None) -> list[str]:
    if not (devices := _devices(trace)):
        return ["the trace names no NVIDIA GPU that WarpForge recorded"]
    wanted = [u for u, key in devices.items() if not claims.agreed_value(trace, f"ceilings-{key}")]
    if not wanted:
        return []
    # A folder from someone else must not be able to steer our writes out of itself.
    if any(map(os.path.islink, (trace.journal, os.path.join(trace.journal, "agreed")))):
        return ["a symbolic link in the trace's journal is not written through"]
    if (to := writer or postscript.ended_writer(trace)) is None:
        return ["no process of the trace has ended yet"]
    cached = {uuid: outcome for uuid in wanted if (outcome := cache.find(uuid))}
    measured = measure(uuid for uuid in wanted if uuid not in cached)
    for uuid, outcome in measured.items():
        cache.keep(uuid, outcome)
    for uuid, outcome in (cached | measured).items():
        _write(trace, to, devices[uuid], outcome)
    troubled: dict[str, list[int]] = {}
    for uuid, outcome in measured.items():
        if outcome.problems:
            troubled.setdefault("; ".join(outcome.problems), []).append(devices[uuid])
    return [f"device {', '.join(map(str, sorted(keys)))}: {why}" for why, keys in troubled.items()]


def store(trace: TraceFolder, writer: Writer | None = None) -> str | None:
    """Measure the trace's NVIDIA GPUs, and add the ceilings that it lacks. Says what it could not.

    Call it once a writer has ended, and the time that it takes is no part of the trace. Where none
    will have, pass an open `writer`.
    """
    try:
        problems = _store(trace, writer)
    except OSError as error:
        return f"cannot store ceilings in {trace.given}: {error.strerror or error}"
    except Exception as error:  # No fault of ours may reach the program.
        problems = [str(error) if isinstance(error, WarpForgeError) else repr(error)]
    return f"cannot measure ceilings: {'; '.join(problems)}" if problems else None
