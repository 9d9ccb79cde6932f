"""Holds the terminal while `warpforge top` runs, and always gives it back as it was."""

import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from rich.console import Console
from rich.control import Control
from rich.screen import Screen
from rich.text import Text

from warpforge._analysis.live.scene import Scene
from warpforge._cli.top_view import frame

Row = dict[str, Any]
_LOOK_S = 0.2  # For a change of the terminal's size.


def can_show(out: Console) -> bool:
    """Not as a background job, which the system would stop for touching the terminal."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            if os.tcgetpgrp(sys.stdout.fileno()) != os.getpgrp():
                return False
    return out.is_terminal and not out.is_dumb_terminal


class _Terminal:
    def __init__(self, out: Console) -> None:
        self._out = out
        self._has_keys = sys.platform != "win32" and sys.stdin.isatty()
        self._modes: list[Any] | None = None
        self._drawn: tuple[object, ...] = ()

    def take(self) -> None:
        if sys.platform != "win32" and self._has_keys:
            import termios
            import tty

            self._modes = termios.tcgetattr(sys.stdin)
            tty.setcbreak(sys.stdin)
        self._out.set_alt_screen(True)
        self._out.show_cursor(False)
        self._drawn = ()

    def give_back(self) -> None:
        with contextlib.suppress(OSError):  # It may have hung up.
            self._out.show_cursor(True)
            self._out.set_alt_screen(False)
        if sys.platform != "win32" and self._modes:
            import termios

            with contextlib.suppress(termios.error):
                termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, self._modes)

    def draw(self, picture: Row) -> None:
        width, height = self._out.size
        if self._drawn != (now := (picture["time_ns"], width, height)):
            self._drawn = now
            lines = frame(picture, width, height - 1)
            lines += [Text()] * (height - 1 - len(lines)) + [Text("q quits", "dim")]
            with self._out:  # As one write, so that it does not flicker.
                self._out.control(Control.home())
                self._out.print(Screen(*lines), end="")

    def is_told_to_quit(self, wait_s: float) -> bool:
        if not self._has_keys:
            time.sleep(wait_s)
            return False
        if not select.select([sys.stdin], [], [], wait_s)[0]:
            return False
        keys = os.read(sys.stdin.fileno(), 256)
        return not keys or b"q" in keys.lower()


@contextlib.contextmanager
def _held(out: Console) -> Iterator[_Terminal]:
    terminal = _Terminal(out)

    def leave(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    def suspend(*_: object) -> None:
        terminal.give_back()
        os.kill(os.getpid(), signal.SIGSTOP)
        terminal.take()

    handlers: dict[str, Any]
    handlers = {"SIGTERM": leave, "SIGHUP": leave, "SIGQUIT": leave, "SIGTSTP": suspend}
    with contextlib.ExitStack() as stack:
        for name, handler in handlers.items():
            if number := getattr(signal, name, None):
                stack.callback(signal.signal, number, signal.signal(number, handler))
        stack.callback(terminal.give_back)
        terminal.take()
        yield terminal


def show(out: Console, scene: Scene, picture: Row, interval_s: float) -> Row | None:
    """The last picture, if the recording ends. None if the user leaves first."""
    with contextlib.suppress(KeyboardInterrupt), _held(out) as terminal:
        took_s = 0.0
        while picture["is_live"]:
            # However many ranks there are, reading gets half of one core at most.
            due = time.monotonic() + max(interval_s - took_s, took_s)
            terminal.draw(picture)
            while (left_s := due - time.monotonic()) > 0:
                if terminal.is_told_to_quit(min(left_s, _LOOK_S)):
                    return None
                terminal.draw(picture)
            started = time.monotonic()
            for _ in scene.polling():
                if terminal.is_told_to_quit(0):
                    return None
            picture, took_s = scene.picture(), time.monotonic() - started
        return picture
    return None
