"""planted.py SCENE AMOUNT LEVEL: runs tests/kernels/planted.cu, and prints its salt as JSON.

Under `warpforge run`, the salt also goes to the trace.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import cupy
import numpy as np

import warpforge
from warpforge._backends.templates import nvrtc, salt_buffer
from warpforge._journal import operations

BLOCKS, THREADS = 8, 128
SCENES = ["global", "shared", "branch", "many sites", "delay", "nothing", "layout", "barrier"]


def main(scene, amount, level):
    source = (Path(__file__).parents[2] / "kernels/planted.cu").read_text()
    # These scenes need salt's own objects, which a kernel with none lacks.
    source = source.replace("wf_sites.branch(", "(void)(")
    source = source[: source.index("  } else if (scene == kLayout)")] + "} WF_SALT_END(); }"
    target = f"sm_{cupy.cuda.Device().compute_capability}"
    built = nvrtc.compile_source(source, "planted.cu", {"WF_SALT": level}, target, assemble=True)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(built.cubin)
        kernel = cupy.RawModule(path=file.name).get_function("planted")
    data = cupy.zeros(THREADS * 33, "f4")
    salt = cupy.zeros(salt_buffer.size_bytes(BLOCKS), "u1")
    arguments = (np.int32(SCENES.index(scene)), data, np.int32(amount), salt)
    with warpforge.span(scene):
        about = {"tier": "correctness", "salt": ["none", "timing", "trace"][level], "shape": ()}
        operation = operations.begin(scene, backend="nvidia", flops=0, moved_bytes=0, **about)
        with operation or contextlib.nullcontext():
            kernel((BLOCKS,), (THREADS,), arguments, shared_mem=data.nbytes)
    reading, lines = salt_buffer.decode(salt.get(), BLOCKS), source.splitlines()
    if operation:
        whole = operations.Reading(reading.blocks, reading.sites, file="planted.cu", source=source)
        operation.write_salt(0, whole)
    sites = {
        lines[site["line"] - 1].partition("// site: ")[2]: [
            int(site["cost"]),
            int(site["least_cost"]),
        ]
        for site in reading.sites
    }
    cycles = dict(zip(salt_buffer.PHASES, reading.blocks["cycles"].T.tolist(), strict=True))
    print(json.dumps({"sites": sites, "cycles": cycles}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
