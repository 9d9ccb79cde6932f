"""Where things are in a trace folder, and the making and checking of one."""

import contextlib
import json
import os
import re
import shutil

from warpforge._errors import WarpForgeError, warn
from warpforge._journal import liveness, locks, ring_mark
from warpforge._schema.events import FORMAT

RAW, COMPRESSED = ".wfj", ".wfz"
MOST_WRITERS = 1 << 15
REPLACEMENT = "joined"  # In a writer's folder. Once it is there, its segments are the writer's.
_MARKER = "warpforge.json"
SCAFFOLD = ".warpforge-"  # Starts the names of what is in a folder only while its trace is made.
_SEGMENT = re.compile(r"([0-9]{8})\.wf[jz]")
_DERIVED_FILE = re.compile(
    r"\.?(empty|expired|[0-9]{5}(-[0-9]{6,8})?)\.(parquet|json|lease|npz)(\.\w+\.tmp)?"
)


def list_folder(path: str) -> list[str]:
    """The names in a folder; none if it is not there."""
    try:
        return sorted(os.listdir(path))
    except (FileNotFoundError, NotADirectoryError):
        return []


class TraceFolder:
    """The paths of one trace."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.given = os.fspath(path)
        self.path = os.path.abspath(self.given)
        self.journal = os.path.join(self.path, "journal")
        self.exports = os.path.join(self.journal, "exports")
        self.job = os.path.join(self.journal, "job")
        self._pinned: dict[int, str] = {}

    def join(self, *parts: str) -> str:
        return os.path.join(self.path, *parts)

    def writer(self, slot: int) -> str:
        return os.path.join(self.journal, f"{slot:05d}")

    def segment_folder(self, slot: int) -> str:
        if slot in self._pinned:
            return self._pinned[slot]
        return os.path.join(self.writer(slot), *[REPLACEMENT] * self.is_replaced(slot))

    def is_replaced(self, slot: int) -> bool:
        return os.path.isdir(os.path.join(self.writer(slot), REPLACEMENT))

    def pinned(self, slot: int) -> "TraceFolder":
        """The same trace, for a reader that must not go on in a writer's replaced segments."""
        twin = TraceFolder(self.path)
        twin.given, twin._pinned = self.given, {slot: self.segment_folder(slot)}
        return twin

    def segment(self, slot: int, number: int, suffix: str) -> str:
        return os.path.join(self.segment_folder(slot), f"{number:08d}{suffix}")

    def slots(self) -> list[int]:
        names = (name for name in list_folder(self.journal) if re.fullmatch(r"[0-9]{5}", name))
        return [slot for slot in map(int, names) if slot < MOST_WRITERS]

    def segments(self, slot: int) -> list[int]:
        matches = map(_SEGMENT.fullmatch, list_folder(self.segment_folder(slot)))
        return sorted({int(match[1]) for match in matches if match})

    def is_alive(self, slot: int) -> bool:
        """Whether the writer may yet write more."""
        return liveness.is_alive(self, slot)

    def exists(self) -> bool:
        return os.path.exists(self.join(_MARKER))

    def check_local(self) -> None:
        if found := re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", self.given):  # The rest may hold a key.
            raise WarpForgeError(
                f"this needs a local folder, and not a URL ({found[0]}…): "
                "`warpforge upload DIR URL` sends one to a bucket"
            )

    def _refuse_if_parent(self) -> None:
        import glob
        import shlex

        for depth in ("*", os.path.join("*", "*")):
            for marker in glob.iglob(os.path.join(glob.escape(self.given), depth, _MARKER)):
                raise WarpForgeError(
                    f"{self.given} is not a trace, but holds some, such as "
                    f"{os.path.dirname(marker)}: give one of them, or read them all with "
                    f"`warpforge query {shlex.quote(self.given)} SQL`"
                )

    def check(self) -> None:
        """Raise unless this is a trace that this version can read."""
        if not os.path.exists(self.path):
            self.check_local()
            raise WarpForgeError(f"{self.given} does not exist")
        try:
            with open(self.join(_MARKER), "rb") as file:
                version = json.loads(file.read(4096))["format"]
        except (FileNotFoundError, NotADirectoryError):
            self._refuse_if_parent()
            raise WarpForgeError(
                f"{self.given} is not a trace: give a folder made by `warpforge run -o`, "
                f"which holds {_MARKER}"
            ) from None
        except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
            version = error
        if type(version) is not int or version < 1:
            raise WarpForgeError(
                f"cannot read the format version in {os.path.join(self.given, _MARKER)}: {version}"
            )
        if version > FORMAT:
            raise WarpForgeError(
                f"{self.given} has trace format {version}, and this WarpForge reads up to "
                f"format {FORMAT}: upgrade WarpForge"
            )

    def check_room(self, *, overwrite: bool, overwrite_hint: str) -> None:
        """Raise if something is in the way of a new trace."""
        self.check_local()
        if os.path.lexists(self.path) and not os.path.isdir(self.path):
            raise WarpForgeError(f"{self.given} is a file: name a new or empty folder")
        if self.exists():
            if not overwrite:
                raise WarpForgeError(
                    f"{self.given} already holds a trace: name another folder, or {overwrite_hint}"
                )
        elif any(not name.startswith(SCAFFOLD) for name in list_folder(self.path)):
            raise WarpForgeError(f"{self.given} holds other files: name a new or empty folder")

    def create(self, *, overwrite: bool, overwrite_hint: str) -> None:
        """Make an empty trace. What is in the way is an error; a bad disk is an OSError."""
        self.check_room(overwrite=overwrite, overwrite_hint=overwrite_hint)
        if overwrite and self.exists():
            self.clear()
        os.makedirs(self.path, exist_ok=True)
        try:
            os.mkdir(self.journal)
        except FileExistsError:
            raise WarpForgeError(f"another recording has just taken {self.given}") from None
        try:
            for folder in ("agreed", "devices"):
                os.mkdir(os.path.join(self.journal, folder))
            with open(os.path.join(self.journal, "unwarned"), "x"):
                pass
            with open(self.join(_MARKER), "x") as file:
                file.write(json.dumps({"format": FORMAT}) + "\n")
        except OSError:
            self.remove()
            raise

    def now_s(self) -> float | None:
        """By the clock of the file system, which stamps the writers' signs of life."""
        with contextlib.suppress(OSError):
            os.utime(self.journal)
            return os.stat(self.journal).st_mtime
        return None

    def clear(self) -> None:
        """Remove the trace, unless it is being recorded."""
        if liveness.proves_alive(self, self.now_s()):
            raise WarpForgeError(f"{self.given} is still being recorded: name another folder")
        if any(
            locks.is_held(os.path.join(self.exports, name)) for name in list_folder(self.exports)
        ):
            warn(f"{self.given} was still being exported, and what was unsent goes with it")
        self.remove()

    def remove(self) -> None:
        """Delete the trace, but nothing else that the user keeps in its folder."""
        from warpforge._schema.tables import TABLES

        # First, and all at once: a rank that found its seat gone would join what is going.
        if not os.path.islink(self.journal):
            with contextlib.suppress(OSError):
                os.rename(self.job, f"{self.job}-{os.urandom(4).hex()}")
        ring_mark.dismiss(self.journal)
        for name in ("manifest", *TABLES):
            folder = self.join(name)
            if not os.path.islink(folder):
                for entry in filter(_DERIVED_FILE.fullmatch, list_folder(folder)):
                    os.unlink(os.path.join(folder, entry))
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
        if os.path.isdir(self.journal):
            shutil.rmtree(self.journal)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.join(_MARKER))

    def warn_of_disk(self, error: OSError) -> None:
        """Warn, unless another process of this trace has: the first one removes a marker file."""
        try:
            os.unlink(os.path.join(self.journal, "unwarned"))
        except OSError as failure:
            if isinstance(failure, FileNotFoundError) and os.path.isdir(self.journal):
                return
        warn(
            f"cannot write to {self.given} ({error.strerror or error}); "
            "the program runs on, unrecorded until that mends"
        )
