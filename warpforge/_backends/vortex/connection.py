"""Starts a worker, asks things of it within a time limit, and ends it."""

import contextlib
import marshal
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Mapping
from typing import Any

from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.transcript import Transcript

_SCRIPT = os.path.join(os.path.dirname(__file__), "worker.py")
_ANSWER_S = 120.0  # For all but a kernel. Opening an FPGA can program it.
_EXIT_S = 10.0
_READ_BYTES = 1 << 20


class WorkerError(VortexError):
    """The worker has been ended. `what` happened, and `words` are the last that it printed."""

    def __init__(self, what: str, words: str = "", code: int = Status.LAUNCH_FAILURE) -> None:
        super().__init__(f"{what}. Its last words: {words}" if words else what, code)
        self.what, self.words = what, words


def _end(process: "subprocess.Popen[bytes]", ours: socket.socket, folder: str, owner: int) -> None:
    """In a forked child, it only lets go of the parent's worker."""
    if os.getpid() == owner:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_S)
        shutil.rmtree(folder, ignore_errors=True)
    else:
        process.returncode = 0  # Or Popen warns that it still runs.
    ours.close()
    if process.stdout:
        process.stdout.close()


def _how_it_ended(status: int | None) -> str:
    if status == -signal.SIGABRT:
        return "aborted"
    if status is not None and status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return "closed its connection" if status is None else f"exited with status {status}"


class Connection:
    """One worker, for one thread at a time. Any failure, and any interrupt, ends it."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        if sys.platform != "linux" or getattr(sys, "frozen", False):
            why = "the Vortex backend needs Linux, and a Python that can start itself"
            raise VortexError(why, Status.NOT_SUPPORTED)
        self.transcript = Transcript()
        try:
            with contextlib.ExitStack() as undo:
                self._start(environment, undo)
                undo.pop_all()
        except OSError as error:
            raise VortexError(f"cannot start Vortex's worker: {error}", Status.NO_DEVICE) from None

    def _start(self, environment: Mapping[str, str], undo: contextlib.ExitStack) -> None:
        self.folder = tempfile.mkdtemp(prefix="warpforge-vortex-")
        undo.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self._socket, theirs = socket.socketpair()
        undo.enter_context(self._socket)
        with theirs, contextlib.ExitStack() as copies:
            descriptor = theirs.fileno()
            while descriptor <= 2:  # Our standard streams were closed, and its own will go there.
                descriptor = copies.enter_context(theirs.dup()).fileno()
            arguments = str(descriptor), str(os.getpid()), self.folder
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", _SCRIPT, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                pass_fds=[descriptor],
                env=environment,
                start_new_session=True,  # Ctrl-C is for the program.
            )
        self._end = weakref.finalize(
            self, _end, self.process, self._socket, self.folder, os.getpid()
        )
        assert self.process.stdout
        self._output = self.process.stdout
        os.set_blocking(self._output.fileno(), False)
        self._socket.setblocking(False)

    @property
    def is_alive(self) -> bool:
        return self._end.alive and self.process.poll() is None

    def end(self) -> None:
        self._end()

    def ask(self, name: str, *arguments: Any, timeout_s: float = _ANSWER_S) -> Any:
        self.transcript.forget()
        try:
            worked, result = self._exchange(marshal.dumps((name, arguments)), timeout_s)
            if not worked:
                raise WorkerError(result, self.transcript.last_words())
        except BaseException:
            self.end()
            raise
        return result

    def _listen(self) -> bool:
        """Takes all that a pipe can hold. Gives whether more may come."""
        data = self._output.read(_READ_BYTES)
        self.transcript.feed(data or b"")
        return data != b""

    def _exchange(self, request: bytes, timeout_s: float) -> Any:
        unsent = memoryview(len(request).to_bytes(8, "little") + request)
        answer, deadline = bytearray(), time.monotonic() + timeout_s
        waiting = select.poll()
        waiting.register(self._output, select.POLLIN)
        while len(answer) < 8 + int.from_bytes(answer[:8], "little"):
            left_s = max(deadline - time.monotonic(), 0.0)
            waiting.register(self._socket, select.POLLOUT if unsent else select.POLLIN)
            ready = dict(waiting.poll(min(left_s, 1.0) * 1000))
            # An answer that came while this process was suspended is in time.
            if not left_s and self._socket.fileno() not in ready:
                what = f"Vortex did not answer in {timeout_s:g} s"
                raise WorkerError(what, self.transcript.last_words(), Status.LAUNCH_TIMEOUT)
            for descriptor in ready:
                if descriptor == self._output.fileno():
                    if not self._listen():
                        waiting.unregister(descriptor)
                    continue
                try:
                    if unsent:
                        unsent = unsent[self._socket.send(unsent, socket.MSG_NOSIGNAL) :]
                    elif data := self._socket.recv(_READ_BYTES):
                        answer += data
                    else:
                        raise self._death()
                except ConnectionError:
                    raise self._death() from None
        self._listen()
        return marshal.loads(memoryview(answer)[8:])

    def _death(self) -> WorkerError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_S)
        self._listen()
        what = f"Vortex {_how_it_ended(self.process.returncode)}"
        return WorkerError(what, self.transcript.last_words())
