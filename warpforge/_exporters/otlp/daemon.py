"""The process of a live export. It lasts as long as the recording, whoever is killed."""

import contextlib
import json
import os
import threading
import time

from warpforge._diagnostics import debug
from warpforge._errors import WarpForgeError, warn
from warpforge._exporters.otlp.bookmark import Busy
from warpforge._exporters.otlp.delivery import Patience
from warpforge._exporters.otlp.export import Export, exporting
from warpforge._exporters.otlp.options import Options
from warpforge._journal.layout import TraceFolder

_POLL_S = 0.5
_PATIENCE_S = 5.0  # For a receiver that makes no progress, once the recording has ended.
_RUN_WAITS_S, _PROGRAM_WAITS_S, _ALONE_S = 30.0, 5.0, 600.0
_LOCK_WAIT_S = 0.5


def _metrics_interval_s() -> float:
    given = os.environ.get("OTEL_METRIC_EXPORT_INTERVAL", "").strip()
    return int(given) / 1000 if given.isascii() and given.isdigit() else 10.0


class _Daemon:
    def __init__(self, trace: TraceFolder, in_program: bool, resume_command: str) -> None:
        self._trace, self._in_program, self._resume = trace, in_program, resume_command
        self.patience = Patience()
        self._asked, self._over = threading.Event(), threading.Event()
        self._answering = threading.Lock()
        self._warned: set[str] = set()

    def answer(self, lines: list[str]) -> None:
        """The first answer lets the starter go, and whoever waits for the end of its output."""
        with self._answering:
            with contextlib.suppress(OSError):
                os.write(1, json.dumps(lines).encode())
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)

    def _let_program_go(self, why: str) -> None:
        self.answer([f"{why}; the export goes on alone. If it fails, `{self._resume}` resumes it"])

    def on_trouble(self, reason: str) -> None:
        if self._in_program and self._asked.is_set():
            self._let_program_go(reason)
        else:
            self._warn_once("trouble", f"{reason}; the program is not held up, and nothing is lost")

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warn(message)

    def watch(self) -> None:
        """Decides when the recording is over. The main thread may be busy retrying."""
        starter_died = not os.read(0, 1)
        self._asked.set()
        if starter_died:
            self.answer([])
        elif self._in_program:
            timer = threading.Timer(
                _PROGRAM_WAITS_S, self._let_program_go, ["the export is behind"]
            )
            timer.start()
        alone = starter_died or self._in_program
        while alone and any(map(self._trace.is_alive, self._trace.slots())):
            time.sleep(0.1)
        self.patience.limit(_PATIENCE_S, _ALONE_S if alone else _RUN_WAITS_S)
        self._over.set()

    def follow(self, export: Export) -> None:
        interval_s = _metrics_interval_s()
        metrics_due = time.monotonic() + interval_s
        while not self._over.is_set():
            asked = self._asked.is_set()
            export.catch_up()
            if time.monotonic() >= metrics_due:
                export.send_metrics()
                metrics_due = time.monotonic() + interval_s
            if failed := " and ".join(export.report.failures):
                later = f"`{self._resume}` resumes it afterwards"
                self._warn_once("failure", f"the live export of {failed} has stopped: {later}")
            if not self._over.wait(_POLL_S) and asked and self._in_program:
                self.answer(export.report.problems(self._resume))  # Others are still recording.
        export.catch_up(final=True)


def main(path: str) -> None:
    brief = json.loads(os.environ.pop("WARPFORGE_BRIEF"))
    trace, resume_command = TraceFolder(path), brief["resume_command"]
    daemon = _Daemon(trace, brief["in_program"], resume_command)
    threading.Thread(target=daemon.watch, daemon=True).start()
    options = Options(**brief["options"])
    try:
        with exporting(trace, options, daemon.patience, _LOCK_WAIT_S, daemon.on_trouble) as export:
            daemon.follow(export)
        describe = export.report.problems if brief["in_program"] else export.report.lines
        daemon.answer(describe(resume_command))
    except Busy:  # Another rank, or `warpforge run`, is already sending this trace there.
        daemon.answer([])
    except (OSError, WarpForgeError) as error:
        daemon.answer([f"the live export has failed ({error}): `{resume_command}` goes on with it"])
    except Exception:  # Its standard error is the program's, which must not get our traceback.
        import traceback

        debug("otlp_failed", traceback=traceback.format_exc())
    os._exit(0)
