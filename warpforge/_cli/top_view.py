"""One frame of `warpforge top`, as lines that fit a terminal."""

import statistics
from collections import Counter
from typing import Any

from rich.text import Text

from warpforge._analysis.live.pace import RECENT_SECONDS
from warpforge._analysis.live.places import ended_well, order
from warpforge._cli import top_places
from warpforge._cli.terminal import counted, duration, plain, size
from warpforge._cli.top_places import cut, hosts, how_many, ranks, state

Row = dict[str, Any]
Group = tuple[Row, list[Row]]
_FEW_KERNELS, _MOST_KERNELS = 3, 10
_UNLIMITED = 1 << 30


def _rate(per_s: float) -> str:
    if per_s >= 999_500:
        return f"{per_s / 1e6:.2f}M"
    return f"{per_s:,.0f}" if per_s >= 10 or not per_s else f"{per_s:.1f}"


def _heading(picture: Row, width: int) -> list[Text]:
    is_dump = any(row["ending"] == "running" for row in picture["processes"])
    facts = [Text("live", "green") if picture["is_live"] else Text("dump" if is_dump else "ended")]
    if picture["is_paused"] and picture["is_live"]:
        facts.append(Text("paused", "cyan"))
    if picture["sample"]:
        facts.append(Text(f"sampled {picture['sample'] * 100:.3g}%"))
    used, limit = picture["size_bytes"], picture["max_size_bytes"]
    words = size(used) + (f" of {size(limit)}" if limit else "")
    facts.append(Text(words, "red" if limit and used > limit else ""))
    if picture["max_age_s"]:
        facts.append(Text(f"keeps {duration(round(picture['max_age_s'] * 1e9))}"))
    after = Text("  ") + Text(", ").join(facts)
    title = cut(plain(picture["trace"], "bold"), max(width - after.cell_len, 12)) + after
    if picture["command"] and width - title.cell_len > 20:
        title += plain(f"  {picture['command']}", "dim")
    rows = picture["processes"]
    if not rows:
        return [
            title,
            Text("No process has used a GPU or opened a span" + " yet" * picture["is_live"]),
        ]
    states = Counter(
        "dumped" if (row["state"], row["ending"]) == ("ended", "running") else row["state"]
        for row in rows
    ).most_common()
    tally = ", ".join(f"{count:,} {name}" for name, count in states)
    return [title, plain(f"{how_many(rows)} on {hosts(rows)}: {tally}")]


def _notes(picture: Row) -> list[Text]:
    rows, notes = picture["processes"], []
    unseen = Counter(row["why_unseen"] for row in rows)
    if picture["is_on_amd"] and picture["is_live"]:
        notes.append("On AMD, launches are not seen until a process exits. Spans are.")
    if unseen["between windows"]:
        ages = [row["figures_age_ns"] for row in rows if row["why_unseen"]]
        ages = [age for age in ages if age is not None]
        last = f"; figures are of the last, {duration(max(ages))} ago" if ages else ""
        notes.append(f"Launches are not seen between windows{last}.")
    if paused := [row for row in rows if row["why_unseen"] == "paused"]:
        is_outside = any(row["is_paused_from_outside"] for row in paused)
        remedy = "`warpforge resume` ends that" if is_outside else "the program has asked for that"
        notes.append(f"Launches are not seen while paused: {remedy}.")
    if reason := next((row["stays_attached"] for row in rows if row["stays_attached"]), None):
        notes.append(f"CUPTI stays attached: {reason}")
    lines = [plain(note, "cyan") for note in notes]
    if unreadable := picture["unreadable"]:
        whose = counted(len(unreadable), "process", "processes")
        lines.append(plain(f"Cannot read the journal of {whose}: {unreadable[0]['error']}", "red"))
    if losses := picture["losses"]:
        words = (row["reason"] + (f" {row['count']:,}" if row["count"] else "") for row in losses)
        lines.append(plain(f"Losses: {', '.join(words)}", "yellow"))
    return lines


def _table(titles: list[str], rows: list[list[Text]], numeric: range) -> list[Text]:
    """The last column gets the room that is left."""
    cells = [[Text(title, "dim") for title in titles], *rows]
    widths = [max(row[column].cell_len for row in cells) for column in range(len(titles))]
    for row in cells:
        for column, cell in enumerate(row[:-1]):
            padding = Text(" " * (widths[column] - cell.cell_len))
            row[column] = padding + cell if column in numeric else Text() + cell + padding
    return [Text("  ").join(row) for row in cells]


_FIGURES = {
    "kernels_per_s": ("KERNELS/S", _rate),
    "busy": ("BUSY", "{:.0%}".format),
    "power_watts": ("POWER", "{:.0f} W".format),
    "memory_bytes": ("MEMORY", lambda count: size(round(count))),
}


def _rank_row(rows: list[Row], keys: list[str], width: int) -> list[Text]:
    """Of several ranks, the medians, and the span that most are in."""
    narrow = width < 110
    cells = [
        cut(plain(ranks(rows)), 13 if narrow else 28),
        plain(hosts(rows, 12 if narrow else 28)),
    ]
    cells.append(state(rows[0]))
    for key in keys:
        known = [row[key] for row in rows if row[key] is not None]
        is_past = key in ("kernels_per_s", "busy") and rows[0]["why_unseen"]
        words = _FIGURES[key][1](statistics.median(known)) if known else "-"
        cells.append(Text(words, "dim" if is_past else ""))
    spans = [row["span"] for row in rows if row["span"]]
    if not spans:
        return [*cells, Text("-")]
    name = Counter(span["name"] for span in spans).most_common(1)[0][0]
    age_ns = max(span["age_ns"] for span in spans if span["name"] == name)
    return [*cells, Text() + plain(name or "?") + plain(f" ({duration(age_ns)})", "dim")]


def _rank_table(groups: list[Group], width: int, room: int) -> list[Text]:
    """A row for each rank. If there are too many, one for each group, and then the least busy."""
    every = [row for _, rows in groups for row in rows]
    if not every or room < 2:
        return []
    keys = [
        key
        for key in _FIGURES
        if key in ("kernels_per_s", "busy") or any(row[key] is not None for row in every)
    ]
    shown, last = [[row] for row in every], []
    if not any(group["is_odd"] for group, _ in groups):
        # In a steady order, as ranks pass in and out of windows at slightly different times.
        shown.sort(key=lambda rows: (not rows[0]["uses_gpu"], *order(rows[0])))
    if len(every) >= room:
        shown = [rows for _, rows in groups][: max(room - 2, 1)]
        merged = [row for rows in shown if len(rows) > 1 for row in rows if row["is_moving"]]
        merged = sorted((row for row in merged if row["busy"] is not None), key=lambda r: r["busy"])
        singles = [[row] for row in merged[: max(room - 2 - len(shown), 0)]]
        words = "A group's row has medians." + " Then come the least busy." * bool(singles)
        if left_out := len(every) - sum(map(len, shown)):
            words = f"{left_out:,} more are left out."
        shown, last = shown + singles, [Text(f"{words} --once lists all.", "dim")]
    titles = ["RANK", "HOST", "STATE", *(_FIGURES[key][0] for key in keys), "SPAN"]
    cells = [_rank_row(rows, keys, width) for rows in shown]
    return [*_table(titles, cells, range(3, 3 + len(keys))), *last][:room]


def _kernel_table(kernels: list[Row], room: int) -> list[Text]:
    rows = [
        [
            Text("-" if kernel["share"] is None else f"{kernel['share']:.0%}"),
            Text(_rate(kernel["per_s"])),
            Text(
                counted(kernel["mean_cycles"], "cycle")
                if kernel["mean_cycles"]
                else duration(kernel["mean_ns"])
            ),
            plain(kernel["short_name"]),
        ]
        for kernel in kernels[: max(min(room - 1, _MOST_KERNELS), 0)]
    ]
    titles = ["TIME", "RUNS/S", "MEAN", f"KERNEL, in the last {RECENT_SECONDS} s that were seen"]
    return _table(titles, rows, range(3)) if rows else []


def _is_telling(group: Row, rows: list[Row]) -> bool:
    first = rows[0]
    if group["is_odd"]:
        return True
    if first["state"] == "ended":
        return group["is_rank"] and bool(first["oldest_unconfirmed"] or not ended_well(first))
    return group["is_rank"] and not first["is_moving"]


def _places(groups: list[Group], width: int, room: int) -> list[Text]:
    """If not all fit, the first ones and the crowd, which the odd ones differ from."""
    telling = [group for group in groups if _is_telling(*group)]
    crowd = next((rows for group, rows in groups if group["is_crowd"]), [])
    for is_roomy in (True, False):
        blocks = [
            top_places.place(group, rows, crowd, width, is_roomy=is_roomy)
            for group, rows in telling[:room]
        ]
        if sum(map(len, blocks)) <= room and len(blocks) == len(telling):
            return [line for block in blocks for line in block]
    chosen, left = dict[int, list[Text]](), room - 1
    by_need = sorted(range(len(telling)), key=lambda n: (n > 0, not telling[n][0]["is_crowd"]))
    for number in by_need:
        group, rows = telling[number]
        block = top_places.place(group, rows, crowd, width, is_roomy=False)
        if len(block) > left and chosen:
            break
        chosen[number], left = block, left - len(block)
    lines = [line for number in sorted(chosen) for line in chosen[number]]
    if others := [rows for number, (_, rows) in enumerate(telling) if number not in chosen]:
        whose = how_many([row for rows in others for row in rows])
        more = f"{whose} in {counted(len(others), 'other place')}: --once lists all."
        lines.append(Text(more, "dim"))
    return lines[:room]


def frame(picture: Row, width: int, height: int | None) -> list[Text]:
    """A hang comes first, then the ranks, then the kernels. With no height, nothing is left out."""
    by_id = {row["process_id"]: row for row in picture["processes"]}
    groups = [(group, [by_id[n] for n in group["process_ids"]]) for group in picture["groups"]]
    lines = [*_heading(picture, width), *_notes(picture)]

    def room() -> int:
        return max((_UNLIMITED if height is None else height) - len(lines) - 1, 0)

    def add(section: list[Text]) -> None:
        lines.extend([Text(), *section] if section else [])

    add(_places(groups, width, room()))
    kernels = picture["kernels"]
    for_kernels = min(len(kernels), _FEW_KERNELS) + 2 if kernels and room() >= 10 else 0
    if kernels and len(by_id) >= room() - for_kernels:
        for_kernels = max(for_kernels, min(len(kernels) + 2, _MOST_KERNELS + 2, room() // 3))
    add(_rank_table(groups, width, room() - for_kernels))
    add(_kernel_table(kernels, room()))
    return [cut(line, width) for line in lines[:height]]
