"""What to run, for what a verdict lacks."""

import re
from collections.abc import Collection, Iterable

from warpforge._analysis.losses import Row
from warpforge._analysis.roofline.verdicts import Need
from warpforge._analysis.roofline.work import Work

_AMD_METRICS = "flops,dram_bytes,compute_efficiency"
_BALANCED = "count it with `warpforge run --counters balanced -- CMD`"
_COUNTING = {
    "nvidia": _BALANCED,
    "amd": f"{_BALANCED}, or for an Instinct's FLOPs "
    f"with `warpforge profile --with rocprofv3 --metrics {_AMD_METRICS} -- CMD`, "
    "which collects FETCH_SIZE, WRITE_SIZE and the VALU and MFMA counters",
    "intel": "count it with `warpforge profile --with vtune --analysis gpu-hotspots -- CMD`",
}
_SHAPES = "For a PyTorch program, `warpforge run --torch -- CMD` gives its shape, with no counters."
_MEASURING = {
    "nvidia": "measure the ceilings with `warpforge roofline TRACE --measure` on that GPU",
    "amd": "measure the ceilings with `warpforge profile --with rocprof-compute -- CMD`",
}
_OBSTACLES = {
    "counters_forbidden": "run as root, or have the driver loaded with "
    "NVreg_RestrictProfilingToAdminUsers=0",
    "counters_busy": "stop the tool that holds the counters",
    "counters_unavailable": "see what this device can count with `warpforge counters`",
}
# By words in the detail of `uncounted_launches`. None where other advice covers it.
REMEDIES = {
    "--kernels matched no": "correct --kernels, or leave it out",
    "launches of graphs": "if it is in a CUDA graph, launch it without one",
    "--launches all": "if it has many shapes, add `--launches all`",
    "--force-replay": "let other threads rest while it is launched, or add --force-replay if they "
    "write to no pinned memory",
    "communication kernels": None,
    "counters could not be had": None,
}
_OTHER_REMEDY = "mend the cause that `uncounted_launches` gives"
# The collector leaves out kernels with these in their names: kCollectiveWords, in selection.cpp.
COLLECTIVE_WORDS = (
    *("nccl", "nvshmem", "mscclpp", "deep_ep", "cross_device", "symmetric_memory"),
    *("all_reduce", "allreduce", "all_gather", "allgather", "all_to_all", "alltoall"),
    *("reduce_scatter", "reducescatter", "multimem", "userbuffers"),
    *("barrier_kernel", "signal_kernel"),
)
_ON_AMD = ("(^|[^a-z])(rccl|msccl)", "rocshmem")
_COMMUNICATION = re.compile(
    "|".join((*COLLECTIVE_WORDS, *_ON_AMD)).replace("nccl", "(?<![a-z])nccl"), re.IGNORECASE
)


def hindrances(losses: Iterable[Row]) -> list[str]:
    """What to change before a launch that this trace skipped can be counted."""
    steps: list[str | None] = []
    for loss in losses:
        if loss["reason"] == "uncounted_launches":
            known = (step for words, step in REMEDIES.items() if words in (loss["detail"] or ""))
            steps.append(next(known, _OTHER_REMEDY))
        else:
            steps.append(_OBSTACLES.get(loss["reason"]))
    return [step for step in dict.fromkeys(steps) if step]


def _for_a_radeon(needs: Collection[Need], work: Work, first_steps: Iterable[str]) -> str:
    """It has no counters of FLOPs, and rocprof-compute measures none of its ceilings."""
    is_counted = "vector_load" in work.loads and work.bytes_source == "counters" and work.time_ns
    if not is_counted and {"counters", "times"} & {*needs}:
        return "; then ".join([*first_steps, _BALANCED])
    if not work.device.rate("dram"):
        return "compare its rate with the card's memory bandwidth, which WarpForge does not know"
    return "go by its busy shares: a Radeon counts no FLOPs, so more counters would not settle it"


def _capitalised(sentence: str) -> str:
    return f"{sentence[0].upper()}{sentence[1:]}."


def advice(needs: Collection[Need], key: Row, work: Work, first_steps: Iterable[str]) -> str | None:
    """`key` is the kernel's. `first_steps` come before any counting."""
    if not needs:
        return None
    device = work.device
    backend = key["backend"] or device.backend or ""
    if backend == "cpu":
        return "Run it on a GPU: a CPU has no counters or ceilings here."
    if backend == "vortex":
        return "`warpforge inspect TRACE KERNEL` shows its stalls and cache hits."
    needs_counting = "counters" in needs or "times" in needs
    if needs_counting and _COMMUNICATION.search(key["name"] or ""):
        return "Look at the timeline: a collective waits for its peers, and counting can hang it."
    if re.fullmatch(r"gfx1[12]0\d(:.*)?", device.architecture or ""):
        return _capitalised(_for_a_radeon(needs, work, first_steps))
    steps = []
    if needs_counting:
        either = f"{_COUNTING['nvidia']}, or on AMD with `warpforge profile -- CMD`"
        steps += [*first_steps, _COUNTING.get(backend, either)]
    if "ceilings" in needs and backend == "nvidia" and not device.is_recorded:
        # --measure finds a GPU by the recording's claim on it, which an import lacks.
        steps = steps or [_COUNTING[backend]]
        steps[-1] += ", which measures the ceilings too"
    elif "ceilings" in needs:
        steps.append(_MEASURING.get(backend, "import ceilings for its device"))
    could_have_shape = key.get("lacks_shape") and "counters" in needs and backend == "nvidia"
    return _capitalised("; then ".join(steps)) + f" {_SHAPES}" * bool(could_have_shape)
