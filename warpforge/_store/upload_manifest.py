"""A writer's manifest in a bucket, where each change must not cost all that came before it.

While a writer runs, the older entries of its lists are in pages, which are named by their hash and
sent once. The manifest's own object then has those names and the rest. Once the writer has ended,
it is a plain manifest again.
"""

import dataclasses
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from warpforge._schema.tables import PROJECTION, TABLES
from warpforge._store.bucket import Bucket
from warpforge._store.manifest import Manifest, Stretch, manifest_path
from warpforge._store.part_files import Part, digest

PAGE_ENTRIES = 256
_LISTS: dict[str, Any] = {"parts": Part, "stretches": Stretch}
_PAGED = b'{"pages": '
_DAMAGED = b"{"


def manifest_name(slot: int) -> str:
    return f"manifest/{slot:05d}.json"


def _page_name(slot: int, sha256: str) -> str:
    return f"manifest/pages/{slot:05d}-{sha256}.json"


def _encoded(manifest: Manifest) -> bytes:
    with tempfile.TemporaryDirectory(prefix="warpforge-") as root:
        os.mkdir(os.path.join(root, "manifest"))
        manifest.save(root, 0, durable=False)
        return Path(manifest_path(root, 0)).read_bytes()


def decoded(content: bytes) -> Manifest | None:
    with tempfile.TemporaryDirectory(prefix="warpforge-") as root:
        os.mkdir(os.path.join(root, "manifest"))
        Path(manifest_path(root, 0)).write_bytes(content)
        return Manifest.load(root, 0)


class Pager:
    def __init__(self, bucket: Bucket, slot: int) -> None:
        self._bucket, self._slot = bucket, slot
        self._sent: dict[tuple[Any, ...], str] = {}

    def _page(self, entries: tuple[Any, ...]) -> str:
        if entries not in self._sent:
            sha256 = digest(content := json.dumps(entries).encode())
            self._bucket.write(_page_name(self._slot, sha256), content)
            self._sent[entries] = sha256
        return self._sent[entries]

    def head(self, manifest: Manifest) -> bytes:
        """What to store as the manifest. The pages that it names have been sent."""
        pages, rest = dict[str, list[str]](), dict[str, Any]()
        for name in () if manifest.complete else _LISTS:
            entries = getattr(manifest, name)
            settled = len(entries) - len(TABLES)  # The tails come last, and change.
            starts = range(0, settled - PAGE_ENTRIES + 1, PAGE_ENTRIES)
            pages[name] = [self._page(tuple(entries[at : at + PAGE_ENTRIES])) for at in starts]
            rest[name] = entries[len(starts) * PAGE_ENTRIES :]
        content = _encoded(dataclasses.replace(manifest, **rest))
        if not any(pages.values()):
            return content
        return json.dumps({"pages": pages, "rest": content.decode()}).encode()


def _read_page(bucket: Bucket, slot: int, sha256: str) -> Any:
    content = bucket.read(_page_name(slot, sha256)) if re.fullmatch("[0-9a-f]+", sha256) else None
    if content is None or digest(content) != sha256:
        raise ValueError("a page is missing or damaged")
    return json.loads(content)


def whole(bucket: Bucket, slot: int, stored: bytes) -> bytes:
    """The manifest as a folder would have it, yet unchecked. It is damaged if any page is."""
    if not stored.startswith(_PAGED):
        return stored
    try:
        head = json.loads(stored)
        manifest = decoded(rest := bytes(head["rest"].encode()))
        if manifest is None or manifest.projection != PROJECTION:
            return rest
        for name, kind in _LISTS.items():
            pages = (_read_page(bucket, slot, each) for each in dict.fromkeys(head["pages"][name]))
            getattr(manifest, name)[:0] = [kind(*entry) for page in pages for entry in page]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return _DAMAGED
    return _encoded(manifest)
