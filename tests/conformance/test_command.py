"""`warpforge selftest` runs the suite on each backend, and reports whatever happens to a part."""

import re

import pytest

import warpforge
from tests.driving import ROOT, WARPFORGE, cli, cli_here, need
from warpforge import Tier
from warpforge._backends import selftest_vortex
from warpforge._backends.conformance.suite import PARTS
from warpforge._backends.device import AbsentError
from warpforge._backends.vortex import toolchain

NAMES = [part.name for part in PARTS]
TROUBLE = """
import os, sys
if "warpforge._cli.selftest_worker" in sys.orig_argv:
    from warpforge import WarpForgeError
    from warpforge._backends.conformance.on_shim import ShimRunner
    launch, stuck = ShimRunner.launch, []

    def troubled(self, path, entry, *rest):
        if entry == "sgemm":
            print("last words", file=sys.stderr, flush=True)
            os.kill(os.getpid(), 9)
        if entry == "relu" or stuck:  # As on NVIDIA, a fault spoils every later call.
            stuck.append(entry)
            raise WarpForgeError("an illegal address")
        if entry != "diverge_switch":
            launch(self, path, entry, *rest)

    ShimRunner.launch = troubled
"""


def marks(result, where):
    found = re.findall(rf"^(\w+) +conformance on {where}, (.+?): ", result.stdout, re.MULTILINE)
    return [(name, mark) for mark, name in found]


@pytest.fixture
def compiler():
    need(toolchain.stock_gcc(), "a RISC-V GCC")


def test_a_crash_a_fault_and_a_wrong_result_each_lose_only_their_part(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(TROUBLE)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT}")
    result = cli_here("selftest", "--tiny", "--conformance", "--backend=cpu")
    failed = ("SGEMM", "ReLU", "divergent control flow")
    assert marks(result, "the CPU shim") == [(n, "FAIL" if n in failed else "ok") for n in NAMES]
    for text in (
        "SGEMM: its process ended with SIGKILL, at: 25 x 27 x 33 in blocks of 32 x 8\n",
        "8\n     last words\nok",
        "ReLU: 0 of 1 case\n     1,923 elements in blocks of 225: an illegal address\n",
        "flow: 7 of 8 cases\n     switch: out[0] is 4126537205 (never written), and should be ",
        "10 passed, 3 failed, 0 skipped",
    ):
        assert text in result.stdout
    assert (result.returncode, result.stdout.count("CPU shim: ")) == (1, 1)
    assert "cycles" not in result.stdout


def test_the_shim_is_skipped_without_a_compiler_unless_nothing_else_was_asked_for(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    for flags, mark, status in (([], "skip", 0), (["--conformance"], "FAIL", 1)):
        result = cli_here("selftest", "--tiny", "--backend=cpu", *flags)
        reason = (
            "conformance on the CPU shim: the CPU shim found no C++ compiler (no-such-compiler)"
        )
        assert f"{mark} {reason}" in result.stdout
        assert (result.returncode, "ok   cpu" in result.stdout) == (status, not flags)


def test_the_suite_is_in_no_tier():
    result = cli_here("selftest", "--conformance", "--tier=correctness")
    assert (result.returncode, "leave out --tier" in result.stderr) == (2, True)


def test_vortex_is_absent_only_if_no_library_was_named(tmp_path, monkeypatch):
    monkeypatch.delenv("VORTEX_DRIVER", raising=False)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    with pytest.raises(AbsentError, match="set WARPFORGE_VORTEX"):
        selftest_vortex.opened(0, Tier.CORRECTNESS)
    monkeypatch.setenv("WARPFORGE_VORTEX", str(tmp_path))
    with pytest.raises(warpforge.VortexError, match=r"has no libvortex\.so"):
        selftest_vortex.opened(0, Tier.CORRECTNESS)
    with pytest.raises(AbsentError, match="no Vortex device 1"):
        selftest_vortex.opened(1, Tier.CORRECTNESS)


def test_vortex_without_a_compiler_is_described_and_fails_once(vortex_double, monkeypatch):
    monkeypatch.setenv("PATH", "/none")
    monkeypatch.delenv(toolchain.VARIABLE, raising=False)
    result = cli_here("selftest", "--backend=vortex")
    assert "Device: rv32im" in result.stdout
    assert "FAIL vortex: no RISC-V C++ compiler was found: install one" in result.stdout
    assert (result.returncode, "0 passed, 1 failed" in result.stdout) == (1, True)


def test_a_recording_has_each_part_in_a_span(simx, compiler, tmp_path):
    """The cycles that it prints are those in the trace."""
    selftest = [*WARPFORGE, "selftest", "--tiny", "--conformance", "--backend=vortex"]
    once = {"WARPFORGE_VORTEX_COUNTERS": "pipeline"}
    result = cli("run", "-o", tmp_path / "t", "--", *selftest, env=once, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert marks(result, "vortex") == [(name, "ok") for name in NAMES]
    printed = re.findall(r"on vortex, (.+?): .*, ([\d,]+) cycles", result.stdout)
    with warpforge.open(tmp_path / "t") as trace:

        def query(text):
            return trace.sql(text).to_pylist()

        recorded = query("""select s.name, sum(value)::bigint as cycles
            from kernels k join spans s using (span_id) join counters c using (kernel_id)
            where c.name = 'cycles' group by 1 order by min(k.start_ns)""")
        assert [(row["name"], f"{row['cycles']:,}") for row in recorded] == printed
        assert len(printed) == len(NAMES)
        # It is not the recording check's workload, so each of that check's questions fails.
        faults = list(selftest_vortex.faults(query, {"cores": 1, "counts": [[1, 1]] * 2}))
        assert len(faults) == 7
        assert faults[-1] == "the download was 148 bytes, and `copies` has []"


def test_vortex_passes_its_operations_its_recording_and_the_suite(any_vortex, compiler):
    result = cli_here("selftest", "--tiny", "--backend=vortex")
    assert marks(result, "vortex") == [(name, "ok") for name in NAMES], result.stdout
    assert len(re.findall(r", [1-9][\d,]+ cycles, ", result.stdout)) == len(NAMES)
    assert f"driver simx, {any_vortex.path}" in result.stdout
    assert "ok   vortex, OPTIMIZED_OBSERVABLE, its operations on tiny shapes" in result.stdout
    assert "ok   trace() on vortex" in result.stdout
    assert (result.returncode, "15 passed, 0 failed, 0 skipped" in result.stdout) == (0, True)


def test_a_recording_that_disagrees_with_the_runtime_has_faults():
    row = {"name": "vector_add", "backend": "vortex", "span": "launch", "cycles": 9, "cores": 2}
    kernels = [row | {"instructions": 5}, row | {"instructions": 5, "cycles": 8}]
    launched = {"cores": 2, "counts": [[9, 5], [9, 5]]}
    assert list(selftest_vortex._kernel_faults(lambda text: kernels, launched)) == [
        "a kernel's cycles should be 9, and the trace has 8",
        "1 block counted 5 instructions, and 37 counted 5",
    ]
    assert len(list(selftest_vortex.faults(lambda text: [], launched))) == 7
