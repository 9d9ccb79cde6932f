"""Times other ways of salting PTX beside the rewriter's own, on the kernels of auto_salt.py.

    python benchmarks/tune_salt.py [--levels timing trace] [--only NAME…] [--rounds 7]

There is no recording: it makes the offers itself, and replays each launch between two events. That
counts the gaps between launches too, so take figures from auto_salt.py, and not from here.

A cell is time with salt over time without, and registers. For TIMING it adds the share of cycles at
barriers. If that is no higher for "default" than for "no settling", but is for "real settling",
then a store that no lane takes part in does not wait for a barrier: change `regions._SETTLE`.
"again" shows the noise. The other winners go into plan.py, port.py and regions.py.
"""

import argparse
import collections
import ctypes
import re
import statistics
import time
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from unittest import mock

import torch
from auto_salt_workloads import WORKLOADS

from warpforge._capture.salting import assembling, kernels, switch
from warpforge._capture.salting.ptx import fitting, port, ptxas
from warpforge._capture.salting.ptx.plan import Plan
from warpforge._capture.salting.ptx.refusal import Refusal
from warpforge._capture.salting.ptx.rewriting import rewrite

LEVELS = {"timing": port.TIMING, "trace": port.TRACE}
LAUNCHES, OFFER_LOG2, RECORDS_LOG2, HEAD_START_CYCLES = 10, 26, 16, 2_000_000
SETTLING = r"@%wf_p st\.volatile\.shared[^;]*;"


@dataclass(frozen=True)
class Variant:
    plan: dict[str, Any] = field(default_factory=dict)
    edit: tuple[str, str] | None = None
    stripes: int = port._MOST_STRIPES
    is_direct: bool = True
    is_armed: bool = True


BOTH = {
    "default": Variant(),
    "again": Variant(),
    "no offer": Variant(is_armed=False),
    "lean": Variant({"is_lean": True}),
    "no waits": Variant({"waits": False}),
    "no cap": Variant({"most_registers": None}),
}
VARIANTS = {
    "timing": BOTH
    | {
        "directory": Variant(is_direct=False),
        "no tensor waits": Variant({"tensor_waits": False}),
        "no settling": Variant(edit=(SETTLING, "")),
        "real settling": Variant(edit=(SETTLING, "ld.volatile.shared.u32 %wf_a, [global_smem];")),
        "32-bit clocks": Variant(
            edit=(r"mov.u64 %wf_x, %clock64;\s*cvt.u32.u64 (\S+), %wf_x;", r"mov.u32 \1, %clock;")
        ),
        "64-bit clocks": Variant(
            edit=(r"mov.u32 (%wf_\w+), %clock;", r"mov.u64 %wf_x, %clock64; cvt.u32.u64 \1, %wf_x;")
        ),
    },
    "trace": BOTH
    | {f"batches of {size}": Variant({"most_batched": size}) for size in (1, 4)}
    | {f"{count} stripes": Variant(stripes=count) for count in (8, 256)}
    | {f"{count} registers": Variant({"most_registers": count}) for count in (40, 64)}
    | {
        "no shared sites": Variant({"shared_sites": False}),
        "no acquiring": Variant(edit=(r"ld.acquire.gpu(.global.u64 %wf_slot)", r"ld.volatile\1")),
    },
}


class Launch(NamedTuple):
    kernel: kernels.Kernel
    compiled: kernels.Compiled
    replay: Callable[[int], Any]  # With the function that it is given.
    original: int

    @property
    def name(self) -> str:
        return self.compiled.metadata["name"]


def launches_of(names: list[str]) -> list[Launch]:
    """Caught by the hooks of `--salt`. Their arguments keep the tensors alive."""
    switch.turn_on("no collector")
    works = [WORKLOADS[name]() for name in names]
    for work in works:
        work.run()
    caught = {}

    def catch(kernel: kernels.Kernel, launcher: Any, args: tuple, at: int, _: int) -> Any:
        def replay(function: int) -> Any:
            return launcher(*args[:at], function, *args[at + 1 :])

        caught[kernel] = Launch(kernel, kernel._read(), replay, args[at])
        return launcher(*args)

    with mock.patch.multiple(kernels.Kernel, pick=lambda *_: 1, launch=catch):
        for work in works:
            work.run()
    return list(caught.values())


def fitted(compiled: kernels.Compiled, level: int) -> tuple[list[str], Plan]:
    current, *options = assembling.ptxas_command(compiled)
    command = assembling.maker_of(compiled, assembling.assemblers(current), options)
    threads, shared_bytes = 32 * compiled.metadata["num_warps"], compiled.metadata["shared"]
    fit = fitting.fit(
        compiled.ptx, level, ptxas=command, threads=threads, shared_bytes=shared_bytes
    )
    return command, fit.plan


def text_of(compiled: kernels.Compiled, level: int, plan: Plan, variant: Variant) -> str:
    changes = variant.plan
    if changes.get("most_registers") and "wgmma" in compiled.ptx:
        changes = {}  # Its accumulators alone take more.
    with mock.patch.object(port, "_MOST_STRIPES", variant.stripes):
        text = rewrite(compiled.ptx, level, plan=replace(plan, **changes)).text
    if not variant.edit or ("global_smem" in variant.edit[1] and not compiled.metadata["shared"]):
        return text
    return re.sub(*variant.edit, text)


def build(launches: list[Launch], level: str) -> dict[tuple[int, str], ptxas.Assembled]:
    """For each launch's number and variant's name. What fails is reported and left out."""
    jobs, built = {}, {}
    with futures.ThreadPoolExecutor() as pool:
        fits = [pool.submit(fitted, each.compiled, LEVELS[level]) for each in launches]
        futures.wait(fits)  # They must not see the stripes of a variant.
        for number, launch in enumerate(launches):
            if error := fits[number].exception():
                print(f"{launch.name}: {error!r}")
                continue
            command, plan = fits[number].result()
            print(f"{number}: {launch.name}: {plan}")
            for name, variant in VARIANTS[level].items():
                text = text_of(launch.compiled, LEVELS[level], plan, variant)
                deadline = time.monotonic() + ptxas.MOST_SECONDS
                jobs[number, name] = pool.submit(ptxas.assemble, text, command, deadline)
    for key, job in jobs.items():
        try:
            built[key] = job.result()
        except (Refusal, OSError) as error:
            print(f"{key}: {error}")
    return built


def set_port(function: int, level: int, offer: int) -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    module, address, value = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_uint64(offer)
    name = port.NAMES[level].encode()
    if status := (
        driver.cuFuncGetModule(ctypes.byref(module), ctypes.c_void_p(function))
        or driver.cuModuleGetGlobal_v2(ctypes.byref(address), None, module, name)
        or driver.cuMemcpyHtoD_v2(address, ctypes.byref(value), ctypes.c_size_t(8))
    ):
        raise RuntimeError(f"the port could not be set: CUDA error {status}")


def time_ms(launch: Launch, function: int, room: torch.Tensor) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    room.zero_()
    torch.cuda._sleep(HEAD_START_CYCLES)  # So that the launches are queued before they are due.
    launch.replay(function)
    start.record()
    for _ in range(LAUNCHES):
        launch.replay(function)
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def barrier_share(room: torch.Tensor) -> str:
    """From a direct offer's records, whose counts start at their seventh word."""
    records = room[64 : 64 + (64 << RECORDS_LOG2)].view(torch.int32).view(-1, 16)
    cycles = records[:, 6:9].sum(0).tolist()
    return f", {cycles[2] / sum(cycles):.0%}" if sum(cycles) else ", no salt"


def race(launches: list[Launch], level: str, rounds: int) -> None:
    built = build(launches, level)
    room = torch.zeros(1 << OFFER_LOG2, dtype=torch.uint8, device="cuda")
    cells: dict[str, list[str]] = collections.defaultdict(list)
    ratios = collections.defaultdict(list)
    for (number, name), assembled in built.items():
        launch, variant = launches[number], VARIANTS[level][name]
        function = launch.kernel._load(assembled.cubin)
        is_direct = variant.is_direct and level == "timing"
        offer = room.data_ptr() | (RECORDS_LOG2 << 1 if is_direct else OFFER_LOG2 << 1 | 1)
        set_port(function, LEVELS[level], offer if variant.is_armed else 0)
        ratio = statistics.median(
            1 / time_ms(launch, launch.original, room) * time_ms(launch, function, room)
            for _ in range(rounds)
        )
        has_share = is_direct and variant.is_armed and variant.plan.get("waits", True)
        cell = (
            f"{number}: {ratio:.3f}, {assembled.registers}{' spills' * bool(assembled.spill_bytes)}"
        )
        cells[name].append(cell + (barrier_share(room) if has_share else ""))
        ratios[name].append(ratio)
    print(f"\n{level.upper()}: the geometric mean, and then each kernel")
    for name, row in cells.items():
        print(
            f"{name:16}{statistics.geometric_mean(ratios[name]):.3f}", *row, sep=" | ", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--levels", nargs="+", choices=list(LEVELS), default=list(LEVELS))
    parser.add_argument("--only", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    given = parser.parse_args()
    print(torch.cuda.get_device_name())
    launches = launches_of(given.only)
    for level in given.levels:
        race(launches, level, given.rounds)


if __name__ == "__main__":
    main()
