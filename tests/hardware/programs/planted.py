"""planted.py SCENE AMOUNT LEVEL: runs tests/kernels/planted.cu, and prints its salt as JSON."""

import json
import sys
import tempfile
from pathlib import Path

import cupy
import numpy as np

from warpforge._backends.templates import nvrtc, salt_buffer

BLOCKS, THREADS = 8, 128
SCENES = ["global", "shared", "branch", "many sites", "delay"]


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
    kernel((BLOCKS,), (THREADS,), arguments, shared_mem=data.nbytes)
    reading, lines = salt_buffer.decode(salt.get(), BLOCKS), source.splitlines()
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
