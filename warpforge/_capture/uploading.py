"""Starts a recording's upload in a process of its own, and hears how it went."""

import json
import shlex

from warpforge._journal import deliveries
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._sidecar import Sidecar
from warpforge._store import bucket

_WAIT_S = 75  # Only if it has hung: it answers within limits of its own.


def check(upkeep: Upkeep) -> None:
    """Before the URL is stored anywhere."""
    if upkeep.upload is not None:
        bucket.checked_url(upkeep.upload)
        bucket.endpoint()


class LiveUpload:
    """It does nothing for a trace that is not to be uploaded, and never raises."""

    def __init__(self) -> None:
        self._sidecar: Sidecar | None = None
        self.url: str | None = None  # Once all has arrived there.

    def start(self, trace: TraceFolder) -> None:
        """Only for a process that records into the trace."""
        if url := Upkeep.load(trace).upload:
            self._given, self._target = trace.given, url
            deliveries.note(trace, "upload", deliveries.EVERY_WRITER, 0)
            self._sidecar = Sidecar("warpforge._store.upload_daemon", trace.path, url, heard=True)

    def finish(self) -> str | None:
        """After the projector has. Gives what has gone wrong, as a sentence."""
        sidecar, self._sidecar = self._sidecar, None
        if sidecar is None:
            return None
        try:
            delivery = json.loads(sidecar.finish(_WAIT_S))
        except ValueError:
            delivery = {"url": self._target, "shortfall": "its process has failed"}
        url = delivery["url"]
        if delivery.get("is_refused"):
            again = shlex.join(["warpforge", "upload", self._given, "URL"])
            return f"{delivery['shortfall']}. `{again}` sends the trace elsewhere"
        if delivery["shortfall"]:
            again = shlex.join(["warpforge", "upload", self._given, url])
            return f"the upload is unfinished: {delivery['shortfall']}. `{again}` finishes it"
        self.url = url
        if delivery["has_gaps"]:
            return f"part of the trace expired before it could be sent: see `losses` in {url}"
        return None

    def abandon(self) -> None:
        """In a forked child."""
        sidecar, self._sidecar = self._sidecar, None
        if sidecar:
            sidecar.abandon()
