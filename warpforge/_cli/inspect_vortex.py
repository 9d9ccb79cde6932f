"""The lines of `warpforge inspect` for a kernel that ran on Vortex."""

from collections.abc import Iterator
from typing import Any

from warpforge._analysis.vortex import CACHES, STALLS, configuration
from warpforge._cli.summary_vortex import ratio, share, whole
from warpforge._cli.terminal import duration

Row = dict[str, Any]
Lines = Iterator[tuple[str, str]]
_MOST_CORES = 16
_COLUMNS = {
    "cycles": ("cycles", whole),
    "instructions": ("instructions", whole),
    "ipc": ("IPC", ratio),
    "idle_share": ("idle", share),
    "scoreboard_stall_share": ("scoreboard", share),
    "dcache_hit_rate": ("L1 hits", share),
}


def _cores(cores: list[Row]) -> Lines:
    keys = [key for key in _COLUMNS if any(core[key] is not None for core in cores)]
    slowest = sorted(cores, key=lambda core: -(core["cycles"] or 0))[:_MOST_CORES]
    rows = [["core", *(_COLUMNS[key][0] for key in keys)]]
    rows += [
        [str(core["core"]), *(_COLUMNS[key][1](core[key]) for key in keys)]
        for core in sorted(slowest, key=lambda core: core["core"])
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for place, row in enumerate(rows):
        yield "" if place else "Cores", "  ".join(map(str.rjust, row, widths))
    if len(cores) > _MOST_CORES:
        yield "", f"and {len(cores) - _MOST_CORES:,} quicker ones, which --json lists"


def _listed(launch: Row, titles: dict[str, str]) -> str:
    return ", ".join(f"{t} {share(launch[k])}" for k, t in titles.items() if launch[k] is not None)


def vortex_lines(launch: Row, timing: str | None) -> Lines:
    if launch["device"]:
        yield "Device", configuration(launch["device"])
    counts = f"{whole(launch['instructions'])} instructions, IPC {ratio(launch['ipc'])}"
    yield "Cycles", f"{whole(launch['cycles'])}, for {counts}" if launch["cycles"] else "unknown"
    runs = launch["runs"]
    if runs["count"] > 1 and runs["max_cycles"]:
        spread = " to ".join(dict.fromkeys(map(whole, (runs["min_cycles"], runs["max_cycles"]))))
        yield "", f"{runs['count']:,} runs of this name take {spread}"
    if timing == "simulated":
        yield "Simulator", f"{duration(launch['wall_ns'])} of the host's time, which is no GPU time"
    if stalls := _listed(launch, STALLS):
        yield "Stalls", f"{stalls} of the cores' cycles; these overlap"
    if launch["cycles_per_load"] is not None:
        yield "Loads", f"{launch['cycles_per_load']:,.1f} cycles each"
    if caches := _listed(launch, CACHES):
        yield "Cache hits", f"{caches} of reads"
    if len(launch["cores"]) > 1:
        yield from _cores(launch["cores"])
    if twin := launch["completed_from"]:
        yield "Counted", f"partly in kernel {twin}, of the same cycles and instructions"
    lacking = [name for name, said in (("pipeline", stalls), ("memory", caches)) if not said]
    more = "--json has every counter, and `core_counters` has them by core"
    if len(lacking) == 1:
        what = "stalls" if caches else "caches"
        more = f"WARPFORGE_VORTEX_COUNTERS=all counts its {what} too; {more}"
    yield "More", more
