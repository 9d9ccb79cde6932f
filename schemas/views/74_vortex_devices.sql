-- One row for each configuration of Vortex that was used.
-- Columns: `device`, `name`, `driver`, `is_simulated`, `version` (`2.2`, or `2.3` for what came
-- after it), `architecture`, `xlen`, `cores`, `warps_per_core`, `warp_size`, `memory_bytes`,
-- `shared_bytes` (a core's local memory, of which SimX [lets a block use a part](vortex.md#limits)),
-- `cache_line_bytes`, `parts` (of `icache`, `dcache`, `l2`, `l3`, `shared`
-- and `tensor`, separated by spaces), `build` (a hash of its library, which differs with what cannot
-- be asked for, such as a cache's size).

select
    device,
    name,
    driver,
    (facts ->> 'simulated') = 'true' as is_simulated,
    facts ->> 'version' as version,
    architecture,
    try_cast(facts ->> 'xlen' as integer) as xlen,
    compute_units as cores,
    try_cast(facts ->> 'warps_per_core' as integer) as warps_per_core,
    warp_size,
    memory_bytes,
    try_cast(facts ->> 'shared_bytes' as bigint) as shared_bytes,
    try_cast(facts ->> 'cache_line_bytes' as integer) as cache_line_bytes,
    facts ->> 'parts' as parts,
    facts ->> 'build' as build
from (
    select *, if(json_valid(configuration), configuration, null) as facts
    from devices where backend = 'vortex'
)
