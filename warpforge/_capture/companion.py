"""What a recording knows of a live export, which is a reader of the journal like any other."""

import os
from typing import NamedTuple, Protocol

from warpforge._journal import host
from warpforge._journal.contexts import Context, parse_traceparent
from warpforge._journal.layout import TraceFolder


class Companion(Protocol):
    def start(self, trace: TraceFolder) -> None: ...

    def finish(self) -> None:
        """The recording has ended. This waits only briefly, and never raises."""

    def abandon(self) -> None:
        """In a forked child."""


class Handover(NamedTuple):
    """What the starter of a recording gives its children, and notes in its own journal."""

    variables: dict[str, str]
    facts: bytes


def handover(*, exported: bool) -> Handover:
    """A run that is exported live becomes the parent of what its children trace.

    Any other leaves TRACEPARENT as it is, since its span might never be sent.
    """
    if not exported:
        return Handover({}, b"")
    outer = parse_traceparent(os.environ.get("TRACEPARENT"))
    trace_id = outer.trace_id if outer else os.urandom(16).hex()
    ours = Context(trace_id, os.urandom(8).hex(), outer.sampled if outer else True).traceparent()
    facts = [f"run_traceparent={ours}", f"outer_traceparent={outer.traceparent() if outer else ''}"]
    return Handover({"TRACEPARENT": ours}, host.zero_terminated(facts))
