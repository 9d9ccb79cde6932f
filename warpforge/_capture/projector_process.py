"""Starts and ends the process that projects a lone `trace()`."""

import contextlib
import json
import os
import subprocess
import sys

from warpforge._resources import PACKAGE

# It leaves by a fork, so that a program that waits for all of its children does not wait for it.
# It is given our import path, so it finds what we would, and never looks in the working directory.
_BOOT = """
import os, sys
if hasattr(os, "fork") and os.fork():
    os._exit(0)
import json
sys.path[:] = json.loads(sys.argv[1])
from warpforge._store.daemon import main
main(*sys.argv[2:])
"""
_WAIT_S = 60


class ProjectorProcess:
    """If it cannot run, nothing is lost: the first reader projects the trace."""

    def __init__(self, path: str, stop_marker: str) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        if getattr(sys, "frozen", False):  # There, sys.executable is the program itself.
            return
        with contextlib.suppress(OSError):
            paths = [entry for entry in map(os.fspath, sys.path) if entry not in ("", os.getcwd())]
            arguments = [json.dumps([*paths, os.path.dirname(PACKAGE)]), path, stop_marker]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-S", "-c", _BOOT, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the program.
            )
            if sys.platform != "win32":
                self._process.wait()

    def finish(self) -> None:
        """Its end closes its output. If that takes too long, it finishes by itself."""
        if self._process:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self._process.communicate(b".", _WAIT_S)

    def abandon(self) -> None:
        """In a forked child, whose copy of the pipe would hide the parent's death."""
        for pipe in (self._process.stdin, self._process.stdout) if self._process else ():
            if pipe:
                pipe.close()
