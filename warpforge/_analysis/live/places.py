"""Groups the ranks that are in the same place, and finds the odd ones out."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

Row = dict[str, Any]
# Among groups of one size, the cause of a hang comes before those that wait for it.
_SUSPICION = ["ended", "silent", "idle", "paused", "between windows", "running", "stalled"]


def ended_well(row: Row) -> bool:
    return row["ending"] in ("exited", "stopped", "imported") and not row["exit_code"]


def _chains(row: Row, label: Callable[[Row], str]) -> frozenset[tuple[str, ...]]:
    found, chain = set(), list[str]()
    for span in row["open_spans"]:
        chain[span["depth"] :] = [label(span)]
        found.add(tuple(chain))
    return frozenset(found)


def _place(row: Row) -> Hashable:
    kind = (row["uses_gpu"], row["state"], row["ending"], row["exit_code"], row["signal"])
    if row["is_moving"]:
        return kind
    launch, call = row["oldest_unconfirmed"] or {}, row["open_call"] or {}
    where = (launch.get("kernel_name"), launch.get("call"), call.get("call"))
    return *kind, *where, _chains(row, lambda span: str(span["name"]))


def _split(rows: list[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return list(groups.values())


def _by_attributes(rows: list[Row]) -> list[list[Row]]:
    """A rank that is a step behind stands apart. Attributes that differ everywhere say nothing."""
    if rows[0]["is_moving"]:
        return [rows]
    groups = _split(rows, lambda row: _chains(row, lambda s: json.dumps(s["attributes"])))
    return groups if 2 * max(map(len, groups)) > len(rows) else [rows]


def order(row: Row) -> tuple[bool, int, int]:
    return row["rank"] is None, row["rank"] or 0, row["process_id"]


def groups(rows: list[Row]) -> list[Row]:
    """Odd ones first; then the others that stand still; then those that move, or have finished.

    Where some processes use a GPU, those that use none, such as data loaders, come last.
    """
    places = _split(sorted(rows, key=order), _place)
    found = [group for place in places for group in _by_attributes(place)]
    has_gpu = any(row["uses_gpu"] for row in rows)

    def is_rank(group: list[Row]) -> bool:
        return bool(group[0]["uses_gpu"]) or not has_gpu

    def weight(group: list[Row]) -> tuple[int, int]:
        return len(group), _SUSPICION.index(group[0]["state"])

    live = [group for group in found if is_rank(group) and group[0]["state"] != "ended"]
    crowd = max(live, key=weight, default=None)
    stalled = [group for group in live if group[0]["state"] == "stalled"]
    crowd = max(stalled, key=weight) if stalled and crowd and not crowd[0]["is_moving"] else crowd
    places_of_live = {row["rank"] for group in live for row in group}

    def is_odd(group: list[Row]) -> bool:
        first = group[0]
        if not crowd or group is crowd or not is_rank(group) or weight(group) >= weight(crowd):
            return False
        if first["state"] == "ended":  # A rank that was started again is no longer missed.
            is_missed = any(row["rank"] not in places_of_live for row in group)
            return is_missed and not (ended_well(first) and crowd[0]["is_moving"])
        return not (first["is_moving"] and crowd[0]["is_moving"])

    def urgency(group: list[Row]) -> tuple[object, ...]:
        first = group[0]
        calm = 2 if first["state"] == "ended" and ended_well(first) else int(first["is_moving"])
        if is_odd(group):
            return False, False, 0, weight(group)
        return True, not is_rank(group), calm, first["state"] == "ended", weight(group)

    return [
        {
            "process_ids": [row["process_id"] for row in group],
            "state": group[0]["state"],
            "is_odd": is_odd(group),
            "is_crowd": group is crowd,
            "is_rank": is_rank(group),
        }
        for group in sorted(found, key=urgency)
    ]
