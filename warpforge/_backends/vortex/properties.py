"""What a device is, from its capabilities."""

import contextlib
import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.library import Library
from warpforge._journal import simulation

_EXTENSIONS = "imafdqcv"  # In the order of an ISA's name. Each is its letter's bit, as in `misa`.
_PARTS = {"icache": 32, "dcache": 33, "l2": 34, "l3": 35, "shared": 36, "tensor": 38}
_MOST_THREADS = 1024  # In a block, as in HIP.
_SIMULATOR_FILE = re.compile(r"lib(simx|rtlsim|xrtsim|opae-c-sim)\.so")


@dataclass(frozen=True)
class Properties:
    name: str
    library: str
    version: str  # "2.2", or "2.3" for what came after it.
    driver: str
    simulated: bool
    xlen: int
    extensions: str
    cores: int
    warps_per_core: int
    warp_size: int
    max_threads_per_block: int
    shared_bytes_per_block: int
    local_memory_bytes: int  # As the device states it.
    memory_bytes: int
    cache_line_bytes: int
    parts: tuple[str, ...]  # Of icache, dcache, l2, l3, shared and tensor.


def _build(files: Sequence[str]) -> str | None:
    digest = hashlib.sha256()
    with contextlib.suppress(OSError):
        for path in sorted(files, key=os.path.basename):
            with open(path, "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:12]
    return None


def own_files(library: Library, mapped: Sequence[str]) -> list[str]:
    """The driver and its simulator, among the files that the worker has loaded."""
    names = ((path, os.path.basename(path)) for path in mapped)
    return [
        path for path, name in names if name == library.driver_file or _SIMULATOR_FILE.match(name)
    ]


def describe(
    library: Library, path: str, version: str, capabilities: Sequence[int], mapped: Sequence[str]
) -> tuple[Properties, simulation.Device]:
    """For the user and for the journal. `mapped` are the files that the worker has loaded."""
    _, threads, warps, cores, line_bytes, memory_bytes, shared_bytes, isa = capabilities
    xlen = 16 << (isa >> 30 & 3)
    extensions = "".join(each for each in _EXTENSIONS if isa >> ord(each) - ord("a") & 1)
    if xlen not in (32, 64) or "i" not in extensions or not threads * warps * cores:
        raise VortexError(
            f"{path} describes no device that WarpForge knows (its capabilities are "
            f"{list(capabilities)}): use a build of Vortex from 2.2 to commit 31e4765d",
            Status.NOT_SUPPORTED,
        )
    parts = tuple(name for name, bit in _PARTS.items() if isa >> bit & 1)
    simulators = [each for each in mapped if _SIMULATOR_FILE.match(os.path.basename(each))]
    device = simulation.Device(
        name=f"Vortex {library.driver} RV{xlen} {cores}c{warps}w{threads}t",
        driver=library.driver,
        version=version,
        xlen=xlen,
        extensions=extensions,
        cores=cores,
        warps_per_core=warps,
        warp_size=threads,
        memory_bytes=memory_bytes,
        shared_bytes=shared_bytes if "shared" in parts else 0,
        cache_line_bytes=line_bytes,
        parts=parts,
        build=_build(own_files(library, mapped) or [path]),
        simulated=bool(simulators) or library.driver in simulation.SIMULATORS,
    )
    # SimX indexes local memory with too few bits, so that the rest lies on top of this much.
    wraps = xlen // 8 if library.driver == "simx" else 1
    same = Properties.__annotations__.keys() & vars(device).keys()
    properties = Properties(
        library=path,
        max_threads_per_block=min(warps * threads, _MOST_THREADS),
        shared_bytes_per_block=device.shared_bytes // wraps,
        local_memory_bytes=device.shared_bytes,
        **{name: getattr(device, name) for name in same},
    )
    return properties, device
