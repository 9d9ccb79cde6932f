"""What the worker prints: a kernel's lines go to the user, and the rest is kept for errors."""

import collections
import contextlib
import re
import sys

_KERNELS_LINE = re.compile(rb"#\d+: ")  # The simulator puts the thread's number first.
_KEPT_LINES, _KEPT_CHARACTERS, _LONGEST_LINE_BYTES = 6, 300, 1 << 20


class Transcript:
    def __init__(self) -> None:
        self.is_muted = False
        self._partial = b""
        self._last: collections.deque[bytes] = collections.deque(maxlen=_KEPT_LINES)

    def feed(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        if len(self._partial) > _LONGEST_LINE_BYTES:
            lines.append(self._partial)
            self._partial = b""
        printed = [line for line in lines if _KERNELS_LINE.match(line)]
        self._last.extend(line for line in lines if line.strip() and not _KERNELS_LINE.match(line))
        if printed and not self.is_muted and sys.stdout:
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
            text = b"\n".join([*printed, b""]).decode(errors="backslashreplace")
            with contextlib.suppress(OSError, ValueError):  # It is closed, or nobody reads it.
                sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
                sys.stdout.flush()

    def forget(self) -> None:
        self._last.clear()

    def last_words(self) -> str:
        """On one line, and with nothing that a terminal would obey."""
        lines = (line.decode(errors="replace").strip() for line in (*self._last, self._partial))
        text = " | ".join(line[:_KEPT_CHARACTERS] for line in lines if line)
        return "".join(each if each.isprintable() else " " for each in text)
