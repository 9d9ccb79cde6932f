"""Starts a live export in a process of its own, and hears how it went. Importing this is quick."""

import dataclasses
import json

from warpforge._errors import warn
from warpforge._exporters.otlp.options import Options, endpoint_of
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._sidecar import Sidecar

_WAIT_S = 45  # Only if it has hung: it answers within limits of its own.


class LiveExport:
    """With `in_program`, a program is waiting at `finish`, and is told only of problems."""

    def __init__(self, options: Options, *, in_program: bool) -> None:
        self._options, self._in_program = options, in_program
        self._sidecar: Sidecar | None = None
        self.lines: list[str] = []

    def start(self, trace: TraceFolder) -> None:
        self._options = self._options.following(Upkeep.load(trace))
        label = endpoint_of(self._options.destinations())
        self._resume_command = self._options.resume_command(trace.given, label)
        brief = {
            "options": dataclasses.asdict(self._options),
            "in_program": self._in_program,
            "resume_command": self._resume_command,
        }
        module = "warpforge._exporters.otlp.daemon"
        self.lines = [
            f"the export was not waited for: if it fails, `{self._resume_command}` resumes it"
        ]
        self._sidecar = Sidecar(module, trace.path, brief=json.dumps(brief), heard=True)

    def finish(self) -> None:
        if self._sidecar:
            try:
                self.lines = json.loads(self._sidecar.finish(_WAIT_S))
            except ValueError:
                self.lines = [
                    f"the live export has failed: `{self._resume_command}` goes on with it"
                ]
            for line in self.lines if self._in_program else ():
                warn(line)

    def abandon(self) -> None:
        if self._sidecar:
            self._sidecar.abandon()
