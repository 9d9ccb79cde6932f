"""The file that an export goes to."""

import contextlib
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from warpforge._errors import WarpForgeError
from warpforge._journal.layout import _MARKER
from warpforge._schema.tables import TABLES

Bytes = bytes | memoryview
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr)|/(?:dev|proc/self)/fd/([0-9]{1,9})")


def check(path: str) -> None:
    """Raise if `path` cannot be an export's file. Beside a trace's own files is allowed."""
    if not os.path.basename(path) or os.path.isdir(path):
        raise WarpForgeError(f"{path!r} is not a file's name: give one such as timeline.pftrace")
    real = Path(os.path.realpath(path))
    for entry in (real, *real.parents):
        if entry.name in (_MARKER, "journal", "manifest", *TABLES) and os.path.exists(
            entry.with_name(_MARKER)
        ):
            raise WarpForgeError(f"{path} is part of the trace {entry.parent}: name another file")


@contextlib.contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    if match := _DESCRIPTOR.fullmatch("/dev/stdout" if path == "-" else os.path.abspath(path)):
        # Opening it by name would empty a file that the shell appends to, and fails for a socket.
        number = {"stdout": 1, "stderr": 2}.get(match[1]) or int(match[2])
        with open(number, "wb", closefd=False) as file:
            yield file
    elif os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:
            yield file
    else:
        real = os.path.realpath(path)
        draft = os.path.join(os.path.dirname(real), f".warpforge-{os.urandom(4).hex()}.tmp")
        try:
            with open(draft, "xb") as file:
                with contextlib.suppress(OSError):
                    shutil.copymode(real, draft)
                yield file
            os.replace(draft, real)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise


def _gzipped(chunks: Iterable[Bytes]) -> Iterator[Bytes]:
    # The default level takes four times as long, for a file a fifth smaller.
    compressor = zlib.compressobj(1, wbits=16 + zlib.MAX_WBITS)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def save(path: str, chunks: Iterable[Bytes]) -> int:
    """Gives the size written. A file gets its name only once it is whole."""
    try:
        with _opened(path) as file:
            return sum(map(file.write, _gzipped(chunks) if path.endswith(".gz") else chunks))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise WarpForgeError(f"cannot write {path}: {error.strerror or error}") from error
