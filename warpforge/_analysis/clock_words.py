"""The offsets between a trace's clocks, in words."""

from collections import Counter
from collections.abc import Sequence

from warpforge._analysis.quantities import counted, duration
from warpforge._store.clocks import Offset

_MOST_NAMED = 4
_BASES = {
    "collectives": "collectives",
    "order": "collectives taken in order",
    "send_recv": "sends and receives, which need not end together",
}


def _names(offsets: Sequence[Offset]) -> dict[int, str]:
    """An imported rank may name no host, and a host that was started again has had two clocks."""
    plain = {
        each.clock: each.host or ("" if each.first_rank is None else f"rank {each.first_rank}")
        for each in offsets
    }
    uses = Counter(plain.values())
    return {
        clock: name if name and uses[name] == 1 else f"process {clock}" + f" ({name})" * bool(name)
        for clock, name in plain.items()
    }


def _sentence(each: Offset, names: dict[int, str]) -> str:
    offset_ns, spread = each.offset_ns or 0, duration(each.uncertainty_ns or 0)
    reference = f"that of {names[each.reference or 0]}"
    if abs(offset_ns) <= (each.uncertainty_ns or 0):
        relation = f"agrees with {reference} to within {spread}"
    else:
        way = "behind" if offset_ns < 0 else "ahead of"
        relation = f"is {duration(abs(offset_ns))} ± {spread} {way} {reference}"
    if abs(drift_ppm := each.drift_ppm or 0) >= 0.01:
        relation += f", and {'loses' if drift_ppm < 0 else 'gains'} {abs(drift_ppm):.3g} ppm"
    return f"The clock of {names[each.clock]} {relation}, by {each.matches} {_BASES[each.basis]}."


def sentences(offsets: Sequence[Offset]) -> list[str]:
    """The largest offsets, and which are unknown. Six lines at most."""
    names = _names(offsets)
    known = [each for each in offsets if each.basis in _BASES and each.offset_ns is not None]
    known.sort(key=lambda each: -abs(each.offset_ns or 0))
    lines = [_sentence(each, names) for each in known[:_MOST_NAMED]]
    if rest := known[_MOST_NAMED:]:
        lines.append(
            f"The view `clock_offsets` has {counted(len(rest), 'more offset')}, "
            f"of up to {duration(abs(rest[0].offset_ns or 0))}."
        )
    unknown = [names[each.clock] for each in offsets if each.basis == "unknown"]
    if unknown and not known:
        lines.append(
            f"The offsets between the {len(unknown):,} clocks are unknown, "
            "as no collectives could be matched."
        )
    elif unknown:
        more = f" and {len(unknown) - _MOST_NAMED:,} more" * (len(unknown) > _MOST_NAMED)
        lines.append(
            f"The clock offset is unknown for {', '.join(unknown[:_MOST_NAMED])}{more}, "
            "as no collectives could be matched."
        )
    return lines
