"""Starts and ends the process that projects a lone `trace()`."""

import contextlib
import json
import os
import subprocess
import sys

from warpforge._resources import PACKAGE

# It is given our import path, so it finds what we would, and never looks in the working directory.
_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from warpforge._store.daemon import main; main(sys.argv[2])"
)
_WAIT_S = 60


class ProjectorProcess:
    """If it cannot run, nothing is lost: the first reader projects the trace."""

    def __init__(self, path: str) -> None:
        here = os.getcwd()
        paths = [entry for entry in map(os.fspath, sys.path) if entry not in ("", here)]
        arguments = [json.dumps([*paths, os.path.dirname(PACKAGE)]), path]
        self._process: subprocess.Popen[bytes] | None = None
        if getattr(sys, "frozen", False):  # There, sys.executable is the program itself.
            return
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-S", "-c", _BOOT, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the program.
            )

    def finish(self) -> None:
        process = self._process
        if process and process.stdin:
            with contextlib.suppress(OSError), process.stdin:
                if process.poll() is None:
                    process.stdin.write(b".")
            with contextlib.suppress(subprocess.TimeoutExpired):  # It then finishes by itself.
                process.wait(_WAIT_S)

    def abandon(self) -> None:
        """In a forked child, whose copy of the pipe would hide the parent's death."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.returncode = 0  # It is not this process's child to wait for.
        self._process = None
