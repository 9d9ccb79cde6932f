"""Which lanes an overview has, which stretch of time it covers, and the SQL for its events."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warpforge._analysis.quantities import counted
from warpforge._store.trace import Trace
from warpforge._store.window import extent

Row = dict[str, Any]
_MOST_DEVICES, _MOST_PROCESSES, _MOST_SPAN_NAMES = 16, 2, 5

# Any other name is taken to compute.
_COMMUNICATION = """
create table communication_names as select name from kernel_classes where class = 'communication'
"""
# Left as a view, its size is misjudged, and DuckDB hashes all kernels to join it.
_REPLAYS = "create table replays as from counted_launches"
_WORK = """
select device, process_id, short_name as name, start_ns, start_ns + duration_ns as end_ns,
    if(name in (from communication_names), 1, 0) as place, backend = 'cpu' as is_cpu,
    timing = 'simulated' as is_simulated
from kernels anti join replays using (kernel_id)
union all
select device, process_id, replace(direction, '_', ' '), start_ns, start_ns + duration_ns, 2, false,
    copy_timing = 'simulated'
from copies
union all
select device, process_id, 'replayed for counting', replay_start_ns, replay_start_ns + replay_ns,
    3, false, false
from replays"""
_WORK_LANES = {
    "compute": "Compute",
    "communication": "Communication",
    "copies": "Copies",
    "unseen": "Counting",
}
_USERS = f"""
select device, process_id, bool_and(is_cpu) as is_cpu, bool_or(is_simulated) as is_simulated,
    min(start_ns) as start_ns, max(end_ns) as end_ns
from ({_WORK}) where end_ns is not null group by all order by all"""
# PyTorch's profiler numbers the name of each step.
_SPANS = r"""
select process_id, span_id, name, regexp_replace(left(name, 200), '#\d+$', '') as family, start_ns,
    coalesce(start_ns + duration_ns, {last_ns}) as end_ns
from spans where source not in ('operator', 'function')"""
_FAMILIES = """
create table families as
select *, row_number() over (partition by process_id order by first_ns, total_ns desc) - 1 as place
from (
    select process_id, family, min(start_ns) as first_ns, sum(end_ns - start_ns) as total_ns,
        count(*) over (partition by process_id) as families
    from ({spans}) anti join shown_steps using (span_id)
    where process_id in {processes} and {overlaps}
    group by process_id, family
    qualify row_number() over (partition by process_id order by total_ns desc, family) <= {most}
)"""
# A launch that was never confirmed is where a hang is, so the stretch must reach it.
_STUCK = """
select min(start_ns) as start_ns, max(start_ns) as end_ns from unconfirmed_launches
where process_id not in (select process_id from imports)"""


class Heading(NamedTuple):
    """`kind` is what the lane's colour says."""

    group: str
    label: str
    kind: str


@dataclass
class Plan:
    """`events` has the columns `lane` (a place in `headings`), `name`, `start_ns` and `end_ns`."""

    start_ns: int
    end_ns: int
    unseen: str  # What to call a pause.
    headings: list[Heading] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    _queries: list[str] = field(default_factory=list)

    @property
    def events(self) -> str:
        return " union all ".join(self._queries)

    def add(self, headings: list[Heading], place: str, source: str) -> None:
        """`place` is SQL for where among `headings` a row of `source` goes, or null for nowhere."""
        self._queries.append(
            f"select {len(self.headings)} + {place} as lane, name, start_ns, end_ns "
            f"from ({source}) where lane is not null"
        )
        self.headings += headings


def _literal(key: int | None) -> str:
    return "null" if key is None else str(key)


def _title(user: Row) -> str:
    key = "?" if user["device"] is None else user["device"]
    if user["is_simulated"]:
        return f"Simulator {key}, wall time"
    return "CPU" if user["is_cpu"] else f"GPU {key}"


def _add_devices(plan: Plan, users: list[Row]) -> None:
    titles = {row["device"]: _title(row) for row in users}
    shown = [*titles][:_MOST_DEVICES]
    headings = [
        Heading(titles[key], label, kind) for key in shown for kind, label in _WORK_LANES.items()
    ]
    cases = " ".join(
        f"when device is not distinct from {_literal(key)} then {number * len(_WORK_LANES)}"
        for number, key in enumerate(shown)
    )
    plan.add(headings, f"place + case {cases} end", _WORK)
    if rest := len(titles) - len(shown):
        plan.left_out.append(counted(rest, "more device"))


def _add_process(plan: Plan, trace: Trace, process: int, group: str, last_ns: int) -> None:
    own = f"process_id = {process}"
    ended = f"start_ns, coalesce(start_ns + duration_ns, {last_ns}) as end_ns"
    steps = f"select 'Step ' || step as name, {ended} from shown_steps where {own}"
    plan.add([Heading(group, "Steps", "steps")], "0", steps)
    shown = trace.sql(f"from families where {own} order by place").to_pylist()
    spans = f"""
        select * exclude (family) from ({_SPANS.format(last_ns=last_ns)}) as spans
        join families
            on spans.process_id = families.process_id
            and spans.family is not distinct from families.family
        anti join shown_steps using (span_id)
        where spans.{own}"""
    headings = [Heading(group, row["family"] or "(no name)", "spans") for row in shown]
    plan.add(headings, "place", spans)
    if shown and (rest := shown[0]["families"] - len(shown)):
        plan.left_out.append(f"{counted(rest, 'more span name')} of {group[0].lower()}{group[1:]}")
    waits = f"select name, {ended} from api_calls where {own} and category = 'wait'"
    plan.add([Heading(group, "Waits for the GPU", "waits")], "0", waits)
    stuck = f"""
        select coalesce(kernel_name, name) as name, start_ns, {last_ns} as end_ns
        from unconfirmed_launches anti join imports using (process_id) where {own}"""
    plan.add([Heading(group, "Unconfirmed", "stuck")], "0", stuck)
    pauses = f"select '{plan.unseen.lower()}' as name, {ended} from pauses where {own}"
    plan.add([Heading(group, plan.unseen, "unseen")], "0", pauses)


def _groups(trace: Trace, users: list[Row]) -> dict[int, str]:
    """What to call each process that did anything, with those that used a device first."""
    with_spans = trace.sql("select distinct process_id from spans order by 1")[0].to_pylist()
    stuck = trace.sql("select distinct process_id from unconfirmed_launches order by 1")[0]
    keys = [*sorted({row["process_id"] for row in users}), *stuck.to_pylist(), *with_spans]
    ranks = {row["process_id"]: row["rank"] for row in trace.table("processes").to_pylist()}
    if len(set(keys)) == 1:
        return {keys[0]: "The host"}
    return {k: f"Process {k}" if ranks.get(k) is None else f"Rank {ranks[k]}" for k in keys}


def _stretch(rows: list[Row]) -> tuple[int, int] | None:
    known = [row for row in rows if row["end_ns"] is not None]
    if not known:
        return None
    return min(row["start_ns"] for row in known), max(row["end_ns"] for row in known)


def plan(trace: Trace, *, is_part: bool) -> Plan | None:
    """The stretch is that of the devices' work and the steps; with none, that of the spans."""
    trace.sql(_COMMUNICATION)
    trace.sql(_REPLAYS)
    users, (_, last_ns) = trace.sql(_USERS).to_pylist(), extent(trace)
    groups = _groups(trace, users)
    processes = [*groups][:_MOST_PROCESSES]
    if not processes:
        return None
    trace.sql(f"create table shown_steps as from step_bounds where process_id in {processes}")
    spans = _SPANS.format(last_ns=last_ns)
    ends = "select min(start_ns) as start_ns, max({}) as end_ns from {}"
    steps = trace.sql(ends.format("start_ns + duration_ns", "shown_steps")).to_pylist()
    stretch = _stretch(users + steps + trace.sql(_STUCK).to_pylist())
    stretch = stretch or _stretch(trace.sql(ends.format("end_ns", f"({spans})")).to_pylist())
    if stretch is None:
        return None
    margin_ns = (stretch[1] - stretch[0]) // 100
    unseen = "Left out" if is_part else "Not recorded"
    found = Plan(stretch[0] - margin_ns, stretch[1] + margin_ns, unseen)
    overlaps = f"start_ns <= {found.end_ns} and end_ns >= {found.start_ns}"
    most = -(-_MOST_SPAN_NAMES // len(processes))
    trace.sql(_FAMILIES.format(spans=spans, processes=processes, overlaps=overlaps, most=most))
    for process in processes:
        _add_process(found, trace, process, groups[process], max(last_ns, found.end_ns))
    if rest := len(groups) - len(processes):
        found.left_out.append(f"the host side of {counted(rest, 'more process', 'more processes')}")
    if users:
        _add_devices(found, users)
    return found
