"""The runs of a trace, each named by its first process. Only a merged trace has several."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from warpforge._exporters.otlp import host_encoder
from warpforge._exporters.otlp.parcels import Message, Parcel
from warpforge._exporters.otlp.placement import Run
from warpforge._exporters.otlp.resources import Resources, program_name
from warpforge._exporters.otlp.transport.settings import Signal
from warpforge._store.facts import Row


@dataclass
class Named:
    run: Run
    resources: Resources
    extents: dict[int, tuple[int, int]] = field(default_factory=dict)  # Of closed writers, by slot.


class Runs:
    def __init__(self) -> None:
        self._named: dict[str | None, Named] = {}

    def __bool__(self) -> bool:
        return bool(self._named)

    def of(self, process: Row) -> Named:
        key = process.get("run_writer_id")
        if key not in self._named:
            self._named[key] = Named(Run.of(process), Resources(process))
        return self._named[key]

    def spans(self) -> Iterator[tuple[Parcel, Message]]:
        """A run that no `warpforge run` speaks for lasts as long as its processes."""
        for number, named in enumerate(self._named.values()):
            run, first = named.run, named.run.first
            if first["process_id"] in named.extents and not run.is_launcher(first):
                times = [
                    time_ns for pair in named.extents.values() if any(pair) for time_ns in pair
                ]
                start_ns = min(times, default=0)
                row = {"start_ns": start_ns, "duration_ns": max(times, default=0) - start_ns}
                name = f"run {program_name(first)}"
                span = partial(host_encoder.process_span, row, run.place, name)
                stream = f"run {number}" if number else "run"
                yield Parcel.of(Signal.traces, stream, [span]), named.resources.of(first)
