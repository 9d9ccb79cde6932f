import ctypes
import os
import shutil
from pathlib import Path

import pytest

from tests.driving import execute

PROGRAMS = Path(__file__).parent / "programs"


def pytest_runtest_setup(item):
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The program built from scenes.cu. Beside it, with .so added, is the same as a library."""
    nvcc = shutil.which("nvcc", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if not nvcc:
        pytest.skip("needs nvcc")
    program = tmp_path_factory.mktemp("nvcc") / "scenes"
    steps = [
        ["-Xcompiler", "-fPIC", "-c", PROGRAMS / "scenes.cu", "-o", f"{program}.o"],
        [f"{program}.o", "-o", program],
        ["-shared", f"{program}.o", "-o", f"{program}.so"],
    ]
    for step in steps:
        built = execute(nvcc, "-arch=native", *step)
        assert built.returncode == 0, built.stderr
    return program
