"""Which trace a URL belongs to, so that two traces are never mixed at one."""

import contextlib
import dataclasses
import hashlib
import json
import os
import random
import re
import socket
import time
from dataclasses import dataclass

from warpforge._errors import WarpForgeError
from warpforge._journal import claims
from warpforge._journal.atomic import write_atomically
from warpforge._journal.layout import TraceFolder, list_folder
from warpforge._journal.upkeep import Upkeep
from warpforge._schema.events import ENVIRONMENT
from warpforge._store.bucket import Bucket
from warpforge._store.manifest import Manifest, known_slots

CLAIMS = "upload"  # In the bucket. It holds one empty object, named by the trace's id.
_WRITING_S = 10.0


class Refusal(WarpForgeError):  # noqa: N818
    """Trying again would not help."""


def own_file(trace: TraceFolder, name: str) -> str:
    """The path of an upload's own file in the trace. OSError if there can be none."""
    folder = os.path.join(trace.journal, "upload")
    if os.path.islink(trace.journal) or os.path.islink(folder):
        raise PermissionError(f"{folder} is behind a symbolic link")
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder)
    return os.path.join(folder, name)


@dataclass(frozen=True)
class Identity:
    id: str
    host: str
    rank: str
    inode: int | None = None  # Of journal/, as its recording saw it. A copy has another.

    def fill(self, url: str) -> str:
        return url.replace("{host}", self.host).replace("{rank}", self.rank)


def stored_identity(trace: TraceFolder) -> Identity | None:
    path = os.path.join(trace.journal, "upload", "identity.json")
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                found = Identity(**json.loads(file.read(4096)))
            if all(re.fullmatch(r"\w[\w.-]*", text) for text in (found.id, found.host, found.rank)):
                return found
    return None


def _fingerprint(trace: TraceFolder) -> str:
    """For a folder that cannot be given an id."""
    keys = list_folder(trace.join("journal", "agreed"))
    manifests = (Manifest.load(trace.path, slot) or Manifest() for slot in known_slots(trace))
    content = [claims.agreed_value(trace, key) for key in keys], [m.parts for m in manifests]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def _store_unless_beaten(trace: TraceFolder, made: Identity) -> None:
    """The hosts of a job come here together, and a lock would not keep them apart."""
    path, content = own_file(trace, "identity.json"), json.dumps(dataclasses.asdict(made)).encode()
    try:
        with open(path, "xb") as file:
            file.write(content)
    except FileExistsError:
        deadline = time.monotonic() + _WRITING_S
        while not stored_identity(trace):
            if time.monotonic() > deadline:  # The one that made the file died before it wrote.
                write_atomically(path, content)
                break
            time.sleep(0.05)


def identify(trace: TraceFolder, *, is_recording: bool) -> Identity:
    """The first upload of a trace gives it its identity."""
    if found := stored_identity(trace):
        return found
    ranks = (os.environ.get(name, "") for name in ENVIRONMENT["rank"])
    made = Identity(
        id=os.urandom(16).hex(),
        host=re.sub(r"[^\w.-]|^\W", "_", socket.gethostname()) or "_",
        rank=next((text for text in ranks if text.isascii() and text.isdigit()), "0"),
    )
    try:
        if is_recording:
            made = dataclasses.replace(made, inode=os.stat(trace.journal).st_ino)
        _store_unless_beaten(trace, made)
    except OSError:
        return dataclasses.replace(made, id=_fingerprint(trace))
    return stored_identity(trace) or made


def stored_url(trace: TraceFolder) -> str | None:
    """Where the trace was recorded to go, if this user recorded it into this very folder.

    To own it is not enough: whoever unpacks a stranger's archive owns its files.
    """
    identity = stored_identity(trace)
    if identity is None:
        return None
    folder = os.stat(trace.journal)
    is_own = folder.st_ino == identity.inode and folder.st_uid == getattr(os, "getuid", int)()
    return Upkeep.load(trace).upload if is_own else None


def claim(bucket: Bucket, identity: Identity) -> None:
    """Raise unless the URL is this trace's, or was free and now is.

    pyarrow has no conditional write. So each claimant writes its own name and then looks for
    others: of two that race, at least one sees the other, and withdraws.
    """
    ours = f"{CLAIMS}/{identity.id}"
    bucket.require_bucket()
    for _ in range(4):
        names = bucket.names()  # First, as another host's files come after its claim.
        owners = bucket.names(CLAIMS)
        if not owners and {*names} - {CLAIMS}:
            raise Refusal(f"{bucket.url} holds other files: name a new path")
        if not owners:
            bucket.write(ours, b"")
            owners = bucket.names(CLAIMS)
        if owners == [identity.id]:
            return
        if "warpforge.json" in names:  # The race, if there was one, has been won.
            if identity.id in owners:
                return
            break
        if identity.id in owners:
            bucket.delete(ours)
        time.sleep(random.uniform(0.05, 0.4))
    raise Refusal(
        f"{bucket.url} holds another trace: name a new path. Ranks that have a folder each can "
        "add /{host} or /{rank} to theirs"
    )
