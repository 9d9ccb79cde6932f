"""For `selftest` on Vortex: what the device is, a workload, and what its recording must hold."""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from warpforge._backends import registry
from warpforge._backends.choices import Tier
from warpforge._backends.device import AbsentError
from warpforge._backends.selftest_recording import Query
from warpforge._backends.vortex import library, toolchain
from warpforge._backends.vortex.backend import VortexBackend
from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.kernel import Kernel
from warpforge._resources import resource

_COUNT = 37
_SIZE_BYTES = 4 * _COUNT
_KERNEL = "vector_add"


def opened(device: int, tier: Tier) -> VortexBackend:
    """A library that the user has named is never absent, but broken."""
    try:
        backend = registry.backend("vortex", device, tier=tier)
    except VortexError as error:
        unwanted = error.code == Status.NO_DEVICE and not library.is_wanted()
        if unwanted or error.code == Status.INVALID_DEVICE:  # `--device` may mean a GPU's number.
            raise AbsentError(str(error)) from None
        raise
    assert isinstance(backend, VortexBackend)
    return backend


def _kernel(backend: VortexBackend) -> Kernel:
    return backend.compile(Path(resource("kernels", "conformance", f"{_KERNEL}.hip")))


def describe(backend: VortexBackend) -> Iterator[tuple[str, str]]:
    """It ends by building a kernel, so that what that lacks is said once."""
    device = backend.get_device_properties()
    version = device.version if device.version == "2.2" else "later than 2.2"
    yield "Vortex", f"{version}, driver {device.driver}, {device.library}"
    sizes = f"cores {device.cores}, warps {device.warps_per_core}, threads {device.warp_size}"
    shared = f"{device.shared_bytes_per_block:,} bytes of shared memory"
    if device.shared_bytes_per_block != device.local_memory_bytes:
        shared += f" (it states {device.local_memory_bytes:,})"
    caches = ", ".join(part for part in device.parts if part != "shared") or "no caches"
    yield "Device", f"rv{device.xlen}{device.extensions}, {sizes}, {shared}, {caches}"
    try:
        compiler = toolchain.find()
    except VortexError as error:
        raise error if os.environ.get(toolchain.VARIABLE) else AbsentError(str(error)) from None
    yield "Compiler", f"{compiler.version}, {compiler.path}"
    _kernel(backend)


def workload(
    backend: VortexBackend, span: Callable[[str], AbstractContextManager[Any]]
) -> dict[str, Any]:
    """Gives what the runtime itself said of the launches, as JSON."""
    device, values = backend.get_device_properties(), np.ones(_COUNT, np.float32)
    kernel = _kernel(backend)
    with span("upload"):
        pointer = backend.malloc(_SIZE_BYTES)
        backend.memcpy(pointer, values)
    arguments = [pointer, pointer, pointer, _COUNT]
    with span("launch"):
        launches = [backend.launch_kernel(kernel, blocks, 1, arguments) for blocks in (1, _COUNT)]
    with span("refused"), contextlib.suppress(VortexError):
        backend.launch_kernel(kernel, 1, device.max_threads_per_block + 1, arguments)
    with span("download"):
        backend.memcpy(values, pointer)
        backend.free(pointer)
    return {"cores": device.cores, "counts": [[one.cycles, one.instructions] for one in launches]}


def _kernel_faults(query: Query, launched: dict[str, Any]) -> Iterator[str]:
    kernels = query("""select k.name, k.backend, s.name as span,
            max(value) filter (c.name = 'cycles') as cycles,
            sum(value) filter (c.name = 'instructions') as instructions,
            count(*) filter (c.name = 'cycles') as cores
        from kernels k left join spans s using (span_id) left join core_counters c using (kernel_id)
        group by kernel_id, k.start_ns, k.name, k.backend, s.name order by k.start_ns""")
    if len(kernels) != len(launched["counts"]):
        yield f"{len(launched['counts'])} kernels ran, and `kernels` has {len(kernels)} rows"
        return
    for row, (cycles, instructions) in zip(kernels, launched["counts"], strict=True):
        wanted = {"name": _KERNEL, "backend": "vortex", "span": "launch"}
        wanted |= {"cycles": cycles, "instructions": instructions, "cores": launched["cores"]}
        for column, value in wanted.items():
            if row[column] != value:
                yield f"a kernel's {column} should be {value}, and the trace has {row[column]}"
    (_, one_block), (_, many_blocks) = launched["counts"]
    if not 0 < one_block < many_blocks:
        yield f"1 block counted {one_block} instructions, and {_COUNT} counted {many_blocks}"


def _call_faults(query: Query) -> Iterator[str]:
    wanted = [
        ("upload", "malloc", f"size_bytes = {_SIZE_BYTES}"),
        ("launch", "upload", f"kernel_name = '{_KERNEL}'"),
        ("refused", "launch", f"result = {Status.INVALID_CONFIGURATION:d}"),
        ("download", "free", f"size_bytes = {_SIZE_BYTES}"),
    ]
    for span, action, condition in wanted:
        found = query(f"""from runtime_calls join spans s using (span_id)
            where s.name = '{span}' and action = '{action}' and {condition}""")
        if len(found) != 1:
            yield f"`runtime_calls` should have one {action} with {condition}, and has {len(found)}"
    for span, direction in (("upload", "host_to_device"), ("download", "device_to_host")):
        found = query(f"""select size_bytes from copies join spans s using (span_id)
            where s.name = '{span}' and direction = '{direction}'""")
        if (sizes := [row["size_bytes"] for row in found]) != [_SIZE_BYTES]:
            yield f"the {span} was {_SIZE_BYTES} bytes, and `copies` has {sizes}"


def faults(query: Query, launched: dict[str, Any]) -> Iterator[str]:
    yield from _kernel_faults(query, launched)
    yield from _call_faults(query)
    for loss in query("select reason from losses where reason = 'unconfirmed_launches'"):
        yield f"the trace has the loss {loss['reason']}"
