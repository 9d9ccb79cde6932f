"""The part of `warpforge top` that says where ranks are stuck."""

import itertools
import json
import signal
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from warpforge._analysis.live.places import ended_well
from warpforge._cli.terminal import counted, duration, plain, printable

Row = dict[str, Any]
_STYLES = {"running": "green", "stalled": "bold red", "silent": "bold red", "idle": "yellow"}
_LABEL_CELLS = 22
_MOST_CHAINS = 4


def cut(text: Text, cells: int) -> Text:
    text.truncate(max(cells, 1), overflow="ellipsis")
    return text


def state(row: Row) -> Text:
    if row["state"] != "ended":
        return plain(row["state"], _STYLES.get(row["state"], "cyan"))
    if row["ending"] == "signal":
        names = {each.value: each.name for each in signal.Signals}
        words = f"killed by {names.get(row['signal'], 'signal ' + str(row['signal']))}"
    elif row["ending"] == "exited":
        words = "exited" + ("" if row["exit_code"] is None else f" with {row['exit_code']}")
    else:
        words = {"abrupt": "ended abruptly", "running": "dumped"}.get(row["ending"], "ended")
    return plain(words, "dim" if ended_well(row) else "bold red")


def ranks(rows: list[Row]) -> str:
    """As in `0-2,5`. A process with no rank goes by its pid."""
    numbers = sorted({row["rank"] for row in rows if row["rank"] is not None})
    pieces = []
    for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        pieces.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(pieces + [f"pid {row['pid'] or '?'}" for row in rows if row["rank"] is None])


def hosts(rows: list[Row], cells: int = 28) -> str:
    """A long name loses its domain and then its start, as hosts differ in their last digits."""
    names = {printable(row["host"] or "?") for row in rows}
    if len(names) > 1:
        return counted(len(names), "host")
    name = names.pop()
    name = name if len(name) <= cells else name.partition(".")[0]
    return name if len(name) <= cells else f"…{name[1 - cells :]}"


def how_many(rows: list[Row]) -> str:
    if all(row["rank"] is not None for row in rows):
        return counted(len(rows), "rank")
    return counted(len(rows), "process", "processes")


def _ages(ages: list[int | None]) -> str:
    known = [age for age in ages if age is not None]
    if not known:
        return "some time"
    least, most = min(known), max(known)
    return duration(most) if least >= 0.9 * most else f"{duration(least)} to {duration(most)}"


def _fact(label: str, name: str | None, after: str, width: int, style: str = "") -> Text:
    """A long name gives way to what comes after it."""
    room = max(width - _LABEL_CELLS - cell_len(after), 16)
    start = plain(f"  {label}".ljust(_LABEL_CELLS), "dim")
    return Text.assemble(start, cut(plain(name or "", style), room), plain(after))


def _launched(call: Row) -> str:
    return str(call["short_name"] or call["call"] or "?")


def _launch_lines(rows: list[Row], width: int) -> list[Text]:
    first, lines = rows[0], []

    def age(key: str) -> str:
        return _ages([row[key]["age_ns"] for row in rows if row[key]])

    def among(key: str) -> Row | None:
        return next((row[key] for row in rows if row[key]), None)

    label, when = "oldest unconfirmed", "ago"
    if first["state"] == "ended":
        when = "before the dump" if first["ending"] == "running" else "before the end"
    if launch := first["oldest_unconfirmed"]:
        behind = max(row["oldest_unconfirmed"]["count"] for row in rows) - 1
        after = f", {age('oldest_unconfirmed')} {when}"
        more = f"; {behind:,} more after it"
        if behind and _LABEL_CELLS + cell_len(_launched(launch) + after + more) <= width:
            after += more
        lines.append(_fact(label, _launched(launch), after, width, "bold"))
    elif first["sees_launches"] and first["seen_only_for_ns"] is not None:
        seen = _ages([row["seen_only_for_ns"] for row in rows])
        words = f"seen only for the last {seen}: an older one may hang"
        lines.append(_fact("launches", words, "", width, "cyan"))
    elif first["sees_launches"]:
        lines.append(_fact(label, "none", "", width))
    if why := first["why_unseen"]:
        words = f"not seen now ({why})" + ", so one may hang unseen" * (not launch)
        lines.append(_fact("launches", words, "", width, "cyan"))
    if call := first["open_call"]:
        lines.append(_fact("inside", call["call"], f", for {age('open_call')}", width))
    if not launch and (kernel := among("flushed_kernel")):
        after = ": flushed by force, and may still run"
        lines.append(_fact("end unknown", kernel["short_name"], after, width, "bold"))
    if not launch and (kernel := first["last_kernel"]):
        after = f", ended {age('last_kernel')} {when}"
        lines.append(_fact("last kernel seen", kernel["short_name"], after, width))
    return lines


def _doubt_lines(rows: list[Row], width: int) -> list[Text]:
    lines = []
    if overtaken := [row["oldest_overtaken"] for row in rows if row["oldest_overtaken"]]:
        oldest = max(overtaken, key=lambda call: call["age_ns"])
        after = f", {duration(oldest['age_ns'])} old; later work has ended"
        lines.append(_fact("also unconfirmed", _launched(oldest), after, width))
    if unread := [row["unread_before_ns"] for row in rows if row["unread_before_ns"] is not None]:
        words = f"launches of more than {duration(min(unread))} ago"
        lines.append(_fact("not known", words, "", width, "yellow"))
    return lines


def _span_words(span: Row, rows: list[Row], place: int, *, with_attributes: bool) -> Text:
    twins = [row["open_spans"][place] for row in rows if place < len(row["open_spans"])]
    twins = [twin for twin in twins if twin["name"] == span["name"]]
    words = cut(plain(span["name"] or "?", "bold"), 40)
    shared = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in span["attributes"].items()
        if all(twin["attributes"].get(key) == value for twin in twins)
    ]
    if shared and with_attributes:
        words += Text(" {") + cut(plain(" ".join(shared)), 30) + Text("}")
    return words + plain(f" ({_ages([twin['age_ns'] for twin in twins])})", "dim")


def _span_lines(rows: list[Row], width: int, *, is_roomy: bool) -> list[Text]:
    spans = rows[0]["open_spans"]
    if not spans:
        return [] if rows[0]["state"] == "ended" else [_fact("open spans", "none", "", width)]
    room, chains, chain = width - _LABEL_CELLS, [], list[int]()
    for place, span in enumerate(spans):
        chain[span["depth"] :] = [place]
        if place + 1 == len(spans) or spans[place + 1]["depth"] <= span["depth"]:
            chains.append(list(chain))
    chains = chains[: _MOST_CHAINS if is_roomy else 1]
    texts = []
    for chain in chains:
        words = [_span_words(spans[place], rows, place, with_attributes=True) for place in chain]
        if is_roomy:
            texts += _wrapped(words, room)
            continue
        if Text(" > ").join(words).cell_len > room:
            words = [_span_words(spans[n], rows, n, with_attributes=False) for n in chain]
        while len(words) > 1 and Text(" > ").join(words).cell_len > room:  # The innermost stays.
            words[: 1 + (words[0].plain == "…" and len(words) > 2)] = [Text("…")]
            if len(words) == 2:
                break
        texts.append(Text(" > ").join(words))
    if others := rows[0]["open_span_count"] - len({place for each in chains for place in each}):
        more = plain(f"and {others:,} more", "dim")
        texts[-1:] = [texts[-1], more] if is_roomy else [texts[-1] + Text(" ") + more]
    labels = itertools.chain(["open spans"], itertools.repeat(""))
    return [_fact(label, "", "", width) + text for label, text in zip(labels, texts, strict=False)]


def _wrapped(words: list[Text], room: int) -> list[Text]:
    lines = [words[0]]
    for word in words[1:]:
        if lines[-1].cell_len + 3 + word.cell_len <= room:
            lines[-1] = Text(" > ").join([lines[-1], word])
        else:
            lines.append(Text("  > ") + word)
    return lines


def _contrast(rows: list[Row], crowd: list[Row], width: int) -> list[Text]:
    awaited = crowd[0]["oldest_unconfirmed"] if crowd and crowd[0]["state"] == "stalled" else None
    if not awaited or rows[0]["oldest_unconfirmed"] or not rows[0]["sees_launches"]:
        return []
    doubts = ("flushed_kernel", "unread_before_ns", "seen_only_for_ns")
    if any(row[key] is not None for row in rows for key in doubts):
        return []
    after = f", unlike {how_many(crowd)}"
    return [_fact("has no pending", _launched(awaited), after, width, "bold yellow")]


def place(
    group: Row, rows: list[Row], crowd: list[Row], width: int, *, is_roomy: bool
) -> list[Text]:
    """A heading, and a few lines under it."""
    first, has_ranks = rows[0], rows[0]["rank"] is not None
    who = f"rank {ranks(rows)}" if has_ranks else ranks(rows)
    if len(rows) > 1:
        who = f"{how_many(rows)} ({cut(plain(ranks(rows)), max(width // 4, 12)).plain})"
    heading = Text.assemble(plain(who, "bold"), " on ", plain(hosts(rows)), ": ", state(first))
    if first["state"] == "silent":
        heading += plain(f" for {_ages([row['silent_ns'] for row in rows])}")
    if len(rows) == 1 and has_ranks:
        heading += plain(f", pid {first['pid']}", "dim")
    if group["is_odd"]:
        heading = Text.assemble(("ODD ONE OUT", "reverse yellow"), " ", heading)
    launches = _launch_lines(rows, width)
    if group["is_odd"] and (contrast := _contrast(rows, crowd, width)):
        launches[:1] = contrast  # In place of the line that says that it has none.
    return [
        heading,
        *launches,
        *_span_lines(rows, width, is_roomy=is_roomy),
        *_doubt_lines(rows, width),
    ]
