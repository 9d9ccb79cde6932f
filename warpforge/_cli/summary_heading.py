"""What ran, where, and how it ended."""

import signal
from collections.abc import Iterator

from rich.text import Text

from warpforge._analysis.measures import leading_process
from warpforge._analysis.summary import Summary
from warpforge._cli.summary_cells import Row, line
from warpforge._cli.terminal import counted, duration, plain

_CLOCKS = {
    "boot": "the host's boot",
    "session": "the session's start",
    "unknown": "an unknown origin",
}


def ending_of(process: Row) -> Text:
    if process["ending"] == "signal":
        known = process["signal"] in set(signal.Signals)
        name = signal.Signals(process["signal"]).name if known else f"signal {process['signal']}"
        return plain(f"killed by {name}", "red")
    if process["ending"] == "exited":
        code = process["exit_code"]
        return plain(
            "exited" + ("" if code is None else f" with status {code}"), "red" * bool(code)
        )
    if process["ending"] == "abrupt":
        who = "`warpforge run` was killed" if process["role"] == "launcher" else "ended abruptly"
        return plain(who, "red")
    return plain("still running" if process["ending"] == "running" else "recording ended")


def origin(imports: list[Row]) -> str:
    formats = ", ".join(dict.fromkeys(row["format"] or "a file" for row in imports))
    clocks = [_CLOCKS[name] for name in _CLOCKS if any(r["time_origin"] == name for r in imports)]
    return f"imported from {formats}" + f"; times count from {' or '.join(clocks)}" * bool(clocks)


def leader(processes: list[Row]) -> Row:
    return leading_process(processes) if processes[0]["role"] == "launcher" else processes[0]


def program_of(launcher: Row, programs: list[Row]) -> Row:
    return min(programs, key=lambda program: program["host"] != launcher["host"])


def whose(first: Row, processes: list[Row]) -> str:
    """Whose ending it is, where there are several launchers and they did not all end alike."""
    endings = [ending_of(row).plain for row in processes if row["role"] == "launcher"]
    if len(set(endings)) < 2:
        return ""
    who = (first["host"] or "one") if first["rank"] is None else f"rank {first['rank']}"
    others = endings.count(ending_of(first).plain) - 1
    return who + f" and {others:,} more" * (others > 0) + ": "


def heading(summary: Summary, title: str) -> Iterator[Text]:
    processes = summary["processes"]
    if not processes:
        yield line(plain(title, "bold"), "  nothing has been recorded")
        return
    first = leader(processes)
    yield line(plain(title, "bold"), "  ", plain(first["command"] or "", "dim"))
    programs = [process for process in processes if process["role"] != "launcher"]
    facts: list[Text | str] = [ending_of(first), f" after {duration(first['duration_ns'])}"]
    if summary["imports"]:
        ending = [] if first["ending"] == "imported" else [facts[0], "; "]
        facts = [*ending, origin(summary["imports"])]
    if first["role"] == "launcher" and first["ending"] == "abrupt" and programs:
        facts += ["; its program: ", ending_of(program_of(first, programs))]
    if len(programs) > 1:
        ranks = {process["rank"] for process in programs} - {None}
        facts.append(
            f", {len(programs)} processes" + f" ({counted(len(ranks), 'rank')})" * bool(ranks)
        )
    if len(hosts := {process["host"] for process in processes} - {None}) > 1:
        facts.append(f" on {len(hosts):,} hosts")
    yield line(whose(first, processes), *facts)
