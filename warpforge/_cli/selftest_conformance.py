"""The conformance suite's lines of `warpforge selftest`."""

from collections.abc import Iterator

from warpforge._backends.conformance.suite import PARTS, Outcome
from warpforge._cli.selftest_process import Answer, Examiner, Line, tally


def _line(subject: str, outcome: Outcome) -> Line:
    cycles = [] if outcome.cycles is None else [f"{outcome.cycles:,} cycles"]
    wall = [f"{outcome.wall_ns / 1e9:.1f} s of wall time"] * len(cycles)
    return tally(subject, outcome.cases, outcome.failures, *cycles, *wall, *outcome.notes)


class Conformance(Examiner):
    def lines(self, *, required: bool) -> Iterator[Line]:
        """One process runs the parts in turn. If a part ends it, another takes up the next."""
        subject = f"conformance on {'the CPU shim' if self._backend == 'cpu' else self._backend}"
        done = 0
        while done < len(PARTS):
            answer, before = Answer(), done
            for message in self._listen(answer, "conformance", first=done):
                if "compiler" in message and not done:
                    yield Line("", f"CPU shim: {message['compiler']}")
                if "outcome" in message:
                    yield _line(f"{subject}, {PARTS[done].name}", Outcome(*message["outcome"]))
                    done += 1
            in_part = answer.told.get("begun") == done
            named = f"{subject}, {PARTS[done].name}" if in_part else subject
            if line := answer.excuse(subject, required=required) or answer.failure(named):
                yield line
            done += in_part
            if done == before:  # It could not even start.
                return
