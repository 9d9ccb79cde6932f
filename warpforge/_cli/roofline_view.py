"""A roofline, laid out for a terminal of 80 columns or more."""

import collections
from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from warpforge._analysis.losses import abridged
from warpforge._analysis.roofline.entries import Roofline
from warpforge._analysis.roofline.figures import amount, digits, percent, time
from warpforge._analysis.roofline.roofs import Ceiling, is_precision
from warpforge._cli.terminal import counted, plain, printable

Row = dict[str, Any]
_MOST_ROWS, _MOST_EXPLAINED, _MOST_DEVICES = 20, 8, 4
_WIDEST = 100
_STYLES = {"compute": "red", "memory": "blue", "latency": "yellow", "unknown": "dim"}
_TIMES = {
    "launches": "the median launch",
    "counted pass": "a counted pass",
    "totals": "the mean launch",
    "serialized": "a profiler's pass",
    "events": "between events, so with the wait for the launch",
    "host": "on the host",
}


def title(entry: Row) -> str:
    return str(entry["short_name"] or "(name lost)")


def shortened(name: str, room: int) -> str:
    """In `kernel<operation>`, the operation says more, so the kernel's name gives way first."""
    name = printable(name)
    if len(name) <= room:
        return name
    base, bracket, operation = name.partition("<")
    if bracket and len(base) > (kept := max(6, room - len(operation) - 2)) + 1:
        name = f"{base[:kept]}…<{operation}"
    return name if len(name) <= room else f"{name[: room - 1]}…"


def launch_shape(entry: Row) -> str:
    def sides(sizes: list[int]) -> str:
        return "x".join(map(str, sizes)).removesuffix("x1").removesuffix("x1")

    sizes = [f"{what} {sides(entry[what])}" for what in ("grid", "block") if entry[what]]
    return entry["shape"] or ", ".join(sizes)


def provenance(ceiling: Ceiling) -> str:
    return {
        "measured": "measured",
        "import": f"imported from {ceiling.origin or 'a profiler'}",
        "data sheet": "data sheet",
        "counters": "implied by the counters",
    }[ceiling.source]


def work_words(entry: Row) -> str:
    """One launch's work and time, and where they are from."""
    work: dict[str, list[str]] = collections.defaultdict(list)
    if entry["flops"] is not None:
        flops = "at least " * entry["flops_partial"] + amount(entry["flops"], "FLOP")
        work[entry["flops_source"]].append(flops)
    if entry["dram_bytes"] is not None:
        work[entry["bytes_source"]].append(amount(entry["dram_bytes"], "B"))
    words = " and ".join(f"{', '.join(amounts)} ({source})" for source, amounts in work.items())
    if words and entry["time_ns"]:
        source = _TIMES.get(entry["time_source"], entry["time_source"] or "a launch")
        words += f" in {time(entry['time_ns'])} ({source})"
    return words


def _rates(entry: Row) -> dict[str, str]:
    """In bytes where DRAM is the limit, or there are no FLOPs. Only a limit is a roof."""
    achieved, roof, unit = entry["flop_per_s"], entry["attainable_flop_per_s"], "FLOP/s"
    if entry["verdict"] == "memory" and entry["busiest"] == "DRAM" and entry["byte_per_s"]:
        achieved, unit = entry["byte_per_s"], "B/s"
        roof = entry["ceilings"].get("dram", {}).get("value")
    elif not achieved:
        achieved, roof, unit = entry["byte_per_s"], None, "B/s"
    return {
        "achieved": amount(achieved, unit) if achieved else "-",
        "attainable": amount(roof, unit) if roof else "-",
        "roof": percent(achieved / roof) if roof else "-",
    }


def _table(entries: list[Row], total_ns: int, width: int) -> Table:
    widths = {"time": 4, "FLOP/B": 6, "achieved": 12, "attainable": 12, "roof": 4}
    if width < _WIDEST:
        del widths["attainable"]
    room = max(12, width - sum(widths.values()) - len(widths) - 12)
    table = Table(box=None, pad_edge=False, header_style="bold cyan", padding=(0, 0, 0, 1))
    table.add_column("#", justify="right", width=2)
    table.add_column("Kernel", no_wrap=True, width=room - 1)
    for header, characters in widths.items():
        table.add_column(header, justify="right", no_wrap=True, width=characters)
    table.add_column(" verdict", no_wrap=True, width=8)
    repeats = collections.Counter(map(title, entries))
    for rank, entry in enumerate(entries, 1):
        name = plain(shortened(title(entry), room - 1))
        if repeats[title(entry)] > 1 and len(name) + 8 < room:
            name.append(plain(f" {launch_shape(entry)}", "dim"))
        intensity = entry["intensity"]
        cells = {
            "time": percent(entry["total_ns"] / total_ns) if entry["total_ns"] else "-",
            "FLOP/B": "-" if intensity is None else digits(round(intensity, 3)),
            **_rates(entry),
        }
        verdict = plain(f" {entry['verdict']}", _STYLES[entry["verdict"]])
        table.add_row(str(rank), name, *(cells[header] for header in widths), verdict)
    return table


def _explanations(entries: list[Row], *, with_devices: bool) -> Iterator[RenderableType]:
    told = [(n, e) for n, e in enumerate(entries, 1) if work_words(e) or e["loads"]]
    for rank, entry in told[:_MOST_EXPLAINED]:
        facts = [launch_shape(entry), counted(entry["launches"], "launch", "launches")]
        facts += [f"device {entry['device']}"] * with_devices
        name = shortened(title(entry), 36)
        heading = Text.assemble(
            plain(f"{rank:>2} {name}", "bold"), plain(f"  {', '.join(filter(None, facts))}", "dim")
        )
        verdict = entry["verdict"] + "-bound" * (entry["verdict"] != "unknown")
        text = Text.assemble(
            plain(f"{verdict.capitalize()}. ", _STYLES[entry["verdict"]]), plain(entry["evidence"])
        )
        work = work_words(entry)
        if work and entry["attainable_flop_per_s"]:
            work += f"; attainable: {amount(entry['attainable_flop_per_s'], 'FLOP/s')}"
        lines = [text, *([plain(f"Work: {work}.", "dim")] if work else [])]
        yield from ("", heading, Padding(Group(*lines), (0, 0, 0, 3), expand=False))


def _ceilings(found: Roofline) -> Iterator[Text]:
    """Those that an entry uses. Devices that have the same share a line."""
    used = collections.defaultdict[int | None, set[str]](set)
    for entry in found.entries:
        if entry["flops"] is not None or entry["dram_bytes"] is not None:
            used[entry["device"]].update(entry["ceilings"])
    lines = collections.defaultdict[tuple[str, str], list[str]](list)
    for key, names in used.items():
        device, by_source = found.devices[key], collections.defaultdict(list)
        for name in sorted(names):
            ceiling = device.ceilings[name]
            rate = amount(ceiling.value, "FLOP/s" if is_precision(name) else "B/s")
            by_source[provenance(ceiling)].append(f"{name} {rate}")
        words = "; ".join(f"{', '.join(rates)} ({source})" for source, rates in by_source.items())
        lines[device.name or "an unnamed device", words or "none known"].append(str(key))
    for (name, words), keys in list(lines.items())[:_MOST_DEVICES]:
        which = f" (device {', '.join(keys)})" * (len(used) > 1)
        yield plain(f"Ceilings of {name}{which}: {words}.")
    for note in dict.fromkeys(filter(None, (entry["bytes_note"] for entry in found.entries))):
        yield plain(f"DRAM bytes: {note}")


def _advice(entries: list[Row]) -> Iterator[Text]:
    wanting = collections.defaultdict(list)
    for entry in entries:
        if entry["collect"]:
            wanting[entry["verdict"] == "unknown", entry["collect"]].append(entry)
    for (is_unknown, step), some in sorted(wanting.items(), reverse=True):
        if is_unknown:
            lacks = {entry["evidence"] for entry in some}
            lack = f"{lacks.pop()} " if len(lacks) == 1 and not work_words(some[0]) else ""
            yield plain(f"{len(some):,} unknown. {lack}{step}", "yellow")
        elif (True, step) not in wanting:
            yield plain(
                f"To be surer of {counted(len(some), 'verdict')}: {step[0].lower()}{step[1:]}"
            )


def loss_lines(found: Roofline) -> Iterator[str]:
    if found.has_gaps:
        yield "The run was seen only in part: counts and totals are of that part, and not scaled."
    for loss in abridged(found.losses):
        count = "" if loss["count"] is None else f" {loss['count']:,}"
        yield f"Lost:{count} {loss['reason']}: {loss['detail']}"


def roofline_view(found: Roofline, width: int) -> RenderableType:
    entries, losses = found.entries, [plain(line, "yellow") for line in loss_lines(found)]
    if not entries:
        return Group(plain("This trace has no kernels: `warpforge summary` says why."), *losses)
    shown, rest = entries[:_MOST_ROWS], entries[_MOST_ROWS:]
    parts: list[RenderableType] = [_table(shown, found.total_ns, min(width, _WIDEST))]
    if rest:
        parts.append(plain(f"   and {len(rest):,} more, which --kernels or --json shows", "dim"))
    shares = collections.Counter[str]()
    for entry in entries:
        shares[entry["verdict"]] += entry["total_ns"] or 0
    if len(+shares) > 1:
        each = (f"{v} {percent(ns / found.total_ns)}" for v, ns in (+shares).most_common())
        parts.append(plain(f"   Kernel time by verdict: {', '.join(each)}"))
    parts += _explanations(shown, with_devices=len({entry["device"] for entry in entries}) > 1)
    if notes := [*_ceilings(found), *_advice(entries), *losses]:
        parts += ["", *notes]
    return Constrain(Group(*parts), _WIDEST)
