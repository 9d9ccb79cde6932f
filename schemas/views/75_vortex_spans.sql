-- One row for each span with a launch on Vortex in it, or in a span inside it.
-- Columns: `span_id`, `name`, `state`, `launches`, `cycles` (summed).

with recursive own as (
    select span_id, count(*) as launches, sum(cycles) as cycles from vortex_launches group by span_id
),
ancestors as (
    select span_id as inner_id, span_id, parent_id, name, state from spans semi join own using (span_id)
    union all
    select inner_id, spans.span_id, spans.parent_id, spans.name, spans.state
    from ancestors join spans on spans.span_id = ancestors.parent_id
)
select ancestors.span_id, name, state, sum(own.launches)::bigint as launches, sum(own.cycles)::bigint as cycles
from ancestors join own on own.span_id = inner_id
group by ancestors.span_id, name, state
