-- One row for each stretch in which a process's GPU work was not recorded, or is no longer in the
-- trace. `observation` says why.
-- Columns: `process_id`, `start_ns`, `duration_ns`.

select process_id, start_ns, duration_ns from observation where state <> 'observed'
