"""What a GPU's runner must do that the suite's own parts do not ask of it."""

from pathlib import Path

import numpy as np

_PATH = str(Path(__file__).with_suffix(".hip"))


def check_scalars_and_copies(runner):
    buffer, one = runner.allocate(80), (1, 1, 1)
    runner.write(buffer, 0, np.arange(20, dtype=np.int64)[::2])
    runner.write(buffer, 80, np.zeros(0))
    scalars = [np.int32(-2), np.int64(-(2**40)), np.float32(-1.5), np.uint64(2**64 - 3)]
    scalars += [np.uint32(2**32 - 1), np.float32(4)]
    runner.launch(_PATH, "scalars", one, one, 0, [runner.offset(buffer, 16), *scalars])
    found = np.zeros((7, 2), np.int64)
    runner.read(found[:, 0], buffer, 8)
    runner.free(buffer)
    assert found[:, 0].tolist() == [2, -2, -(2**40), -6, -3, 2**32 - 1, 14]
    assert not found[:, 1].any()
