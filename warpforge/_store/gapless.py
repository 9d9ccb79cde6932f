"""What the views of gaps come to in a trace that has none.

Most analyses read those views, and to plan them in full costs each query tens of milliseconds.
"""

TABLES = ("steering", "windows")
HOLDS = """
select not exists (from steering)
    and not exists (select 1 from windows group by process_id having count(*) > 1)"""
_STRETCH = "null::int as process_id, null::bigint as start_ns, null::bigint as duration_ns"
QUERIES = {
    "observation": """
        select process_id, start_ns, duration_ns, 'observed' as state from windows
        where start_ns is not null and duration_ns > 0""",
    "pauses": f"select {_STRETCH} where false",
    "device_windows": """
        select null::int as process_id, null::int as device, null::bigint as start_ns,
            null::bigint as end_ns, null::bigint as from_ns, null::bigint as to_ns,
            null::bigint as first_ns, null::boolean as is_queued, null::bigint as last_ns
        where false""",
    "coverage": """
        select process_id, 1::bigint as window_count, duration_ns as observed_ns,
            duration_ns as represented_ns, 0::bigint as paused_ns, 0::bigint as expired_ns,
            1::double as scale, null::varchar as scaled_by, null::double as sampled_share,
            null::bigint as window_ns, null::bigint as period_ns, null::varchar as stays_attached
        from observation""",
    "device_gaps": f"select null::int as device, {_STRETCH} where false",
    "partial_spans": """
        select span_id, process_id, gpu_seen from spans where gpu_seen in ('partial', 'none')""",
}
