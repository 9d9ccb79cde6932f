"""What a trace's writers say of themselves, and which of them a process of rocprofv3 is."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from warpforge._errors import WarpForgeError
from warpforge._importers.ordering import NEVER
from warpforge._journal import reader
from warpforge._journal.layout import TraceFolder, list_folder
from warpforge._store.facts import Facts, Row
from warpforge._store.writer_projector import missing_segments

MARK = "joined"  # The fact of a process that says which of rocprofv3's records it holds.
# The field that has the highest of each sort of id.
_IDS = {
    "span": ("span_begin", "span"),
    "call": ("call_begin", "call"),
    "correlation": ("call_begin", "correlation"),
    "kernel": ("kernel", "kernel"),
    "copy": ("copy", "copy"),
    "window": ("window_begin", "window"),
}
_BACKENDS_IDS = 1 << 37  # Where those of a backend's copies and calls begin.


@dataclass
class Writer:
    """`slot` is None for a process that has no journal yet."""

    slot: int | None
    facts: Facts = field(default_factory=Facts)
    last_ids: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_IDS, 0))
    pauses: list[tuple[int, int]] = field(default_factory=list)
    described_devices: set[int] = field(default_factory=set)  # Those that it has `facts` of.
    last_whole_segment: int = 0  # Later ones are postscripts, which repeat nothing.
    is_damaged: bool = False

    @property
    def process(self) -> Row:
        return self.facts.process

    @property
    def began(self) -> int:
        return int(self.process["time"])

    @property
    def variables(self) -> dict[str, str]:
        lines = (self.process.get("facts") or "").split("\0")
        return {name: value for name, _, value in (line.partition("=") for line in lines) if name}


def segments(trace: TraceFolder, slot: int, first: int = 0) -> Iterator[reader.Segment]:
    """Each one's losses include the segments that are missing before it."""
    expected = first
    for segment in reader.read_from(trace, slot, first, alive=trace.is_alive(slot)):
        if segment.number > expected:
            segment.losses.append(missing_segments(slot, expected, segment.number - 1))
        expected = segment.number + 1
        yield segment


def survey(trace: TraceFolder, slot: int, first: int = 0) -> Writer:
    writer = Writer(slot)
    for segment in segments(trace, slot, first):
        events = segment.events
        writer.facts.update(events)
        writer.is_damaged |= bool(segment.losses)
        writer.described_devices.update(events["fact"]["device"].tolist())
        for offset in events["segment"]["epoch_offset"].tolist():
            writer.facts.epoch_offset, writer.last_whole_segment = offset, segment.number
        for name, (kind, column) in _IDS.items():
            ids = events[kind][column]
            ids = ids[ids < _BACKENDS_IDS]
            writer.last_ids[name] = int(ids.max(initial=writer.last_ids[name]))
        for row in events.rows("pause"):
            is_paused = bool(writer.pauses) and writer.pauses[-1][1] == NEVER
            if row["paused"] and not is_paused:
                writer.pauses.append((row["time"], NEVER))
            elif is_paused and not row["paused"]:
                writer.pauses[-1] = (writer.pauses[-1][0], row["time"])
    return writer


class Writers:
    def __init__(self, trace: TraceFolder) -> None:
        self._trace = trace
        self.all = [survey(trace, slot) for slot in trace.slots() if trace.segments(slot)]
        self.launchers = [
            writer
            for writer in self.all
            if writer.process.get("role") == "launcher" and writer.facts.epoch_offset is not None
        ]
        self.are_exported = bool(list_folder(trace.exports))  # Its spans' ids are known elsewhere.

    def look_again(self, slot: int) -> None:
        """At one that has been joined. What matters of it is in its last two segments."""
        self.all = [writer for writer in self.all if writer.slot != slot]
        self.all.append(survey(self._trace, slot, self._trace.segments(slot)[-2:][0]))

    def has_joined(self, identity: str) -> bool:
        return any(writer.variables.get(MARK) == identity for writer in self.all)

    def launcher_of(self, parent_pid: int | None, host: str | None) -> Writer:
        """Ranks that share a trace each have one."""
        if not self.launchers:
            raise WarpForgeError(
                f"{self._trace.given} has no readable journal of `warpforge run`: "
                "`warpforge import` makes a trace of rocprofv3's files alone"
            )
        return max(
            self.launchers,
            key=lambda run: (run.process["host"] == host, run.process["pid"] == parent_pid),
        )

    def on_host(self, host: str | None, otherwise: Writer) -> Writer:
        """The earliest with that host's clock."""
        known = (writer for writer in self.all if writer.facts.epoch_offset is not None)
        own = (writer for writer in known if host and writer.process.get("host") == host)
        return min(own, key=lambda writer: writer.began, default=otherwise)

    def of_process(self, pid: int, host: str | None, first: int, last: int) -> Writer | None:
        """A pid can be used again, and `exec` leaves two writers with one: the later counts."""
        host = host if any(writer.process.get("host") == host for writer in self.all) else None
        fitting = [
            writer
            for writer in self.all
            if writer.process.get("pid") == pid
            and writer.process["role"] == "program"
            and MARK not in writer.variables
            and host in (None, writer.process["host"])
            and writer.began <= last
            and writer.facts.last_seen >= first
        ]
        return max(fitting, key=lambda writer: writer.began, default=None)
