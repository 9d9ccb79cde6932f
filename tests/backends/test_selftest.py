"""`warpforge selftest` reports whatever happens to its parts, and can tell a bad recording."""

import ctypes
import sys

import pytest

import warpforge
from tests.doubles.device_double import DeviceDouble
from tests.driving import cli
from warpforge import Salt, Tier
from warpforge._backends import selftest, selftest_recording
from warpforge._backends.amd import hipblas
from warpforge._backends.device import AbsentError
from warpforge._backends.selftest import Size
from warpforge._backends.templates import half_plan, plan, salt_buffer
from warpforge._backends.templates.plan import Chip
from warpforge._cli import selftest_parts, selftest_process


def test_an_amd_gpu_is_described_and_checked(hip):
    variables = hip.environment | {"HOME": hip.root.parent, "SECRET_TOKEN": "hunter2"}
    variables["WARPFORGE_CACHE"] = warpforge._resources.cache_folder("")
    result = cli("selftest", "--tiny", "--backend=amd", "--tier=production", env=variables)
    assert result.returncode == 0, result.stdout + result.stderr
    for fact in (
        f"WarpForge {warpforge.__version__}, Python 3.",
        "Device: HIP double, gfx942, 2 compute units, 0.0625 GiB, 64 lanes, timer at 1000 MHz",
        f"HIP: 6.4.43482, ~/{hip.root.name}/lib/libamdhip64.so",
        "Compiler: hiprtc 6.4.43482",
        "BLAS: rocBLAS 4.4.double",
        "rocprofv3: ",
        "ok   amd (HIP double), PRODUCTION, salt NONE: 39 of 39 cases",
        "1 passed, 0 failed, 0 skipped",
    ):
        assert fact in result.stdout
    assert "hunter2" not in result.stdout


def test_a_crash_loses_only_its_own_part(hip, tmp_path, monkeypatch, capsys):
    trouble = {"HIP_DOUBLE_ABORTS_AT_THREADS": 256, "ROCBLAS_TENSILE_LIBPATH": tmp_path}
    for name, setting in (hip.environment | trouble).items():
        monkeypatch.setenv(name, str(setting))
    monkeypatch.setattr(selftest_parts, "find_tool", lambda name: None)
    tiers = [warpforge.Tier.PRODUCTION, warpforge.Tier.CORRECTNESS]
    parts = selftest_parts.GpuParts("amd", 0, Size.TINY, verbose=True)
    assert not any(line.mark for line in parts.describe(required=True))
    blas, crash = parts.checks(tiers)
    assert (blas.mark, crash.mark) == ("FAIL", "FAIL")
    assert "PRODUCTION: Tier.PRODUCTION cannot run on gfx942" in blas.text
    assert "CORRECTNESS: its process ended with SIGABRT, at: " in crash.text
    assert crash.details == ["Memory access fault by GPU node-1, as the double has it"]
    assert capsys.readouterr().err.splitlines() == crash.details
    monkeypatch.delenv("HIP_DOUBLE_ABORTS_AT_THREADS")
    recorded, run = parts._recordings()
    assert recorded.mark == "ok", recorded
    assert run.mark == "skip"
    assert run.text.startswith("run on amd: rocprofv3 was not found: install")


def test_a_missing_hipblas_fails_only_if_its_tier_was_asked_for(monkeypatch):
    def ask(self, part, tier=None):
        if tier == "production":
            with pytest.raises(AbsentError) as raised:
                hipblas.version()
            return selftest_process.Answer({"error": str(raised.value), "absent": True}, 0, [])
        return selftest_process.Answer({"done": True}, 0, [])

    monkeypatch.setattr(hipblas.libraries, "load", lambda name: ctypes.CDLL("/none/libhipblas.so"))
    monkeypatch.setattr(selftest_parts.GpuParts, "_ask", ask)
    parts = selftest_parts.GpuParts("amd", 0, Size.TINY)
    for tiers, mark in (([], "skip"), ([Tier.PRODUCTION], "FAIL")):
        line = next(parts.checks(tiers))
        assert line.mark == mark
        assert "PRODUCTION: hipBLAS was not found: install ROCm's hipblas and rocblas" in line.text
    monkeypatch.setattr(hipblas.libraries, "load", lambda name: ctypes.CDLL("librocblas.so.0"))
    with pytest.raises(
        warpforge.WarpForgeError, match=r"could not be loaded \(librocblas"
    ) as raised:
        hipblas.version()
    assert not isinstance(raised.value, AbsentError)


def test_a_part_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(selftest_process, "_SILENCE_S", 0.01)
    never = [sys.executable, "-S", "-c", "import signal; signal.pause()"]
    answer = selftest_parts.GpuParts("amd", 0, Size.TINY)._ask("describe", never)
    assert answer.failure("amd").text == "amd: its process hung, at: starting"


def test_duplicates_and_missing_rows_are_faults(tmp_path):
    workload, backend = selftest_recording.Workload(Size.TINY), DeviceDouble().backend()
    with warpforge.trace(tmp_path / "t"):
        workload.run(backend, warpforge.span)  # Nothing records this device's copies.
        backend.add([1], [2])
    with warpforge.open(tmp_path / "t") as trace:
        found = selftest_recording.faults(
            lambda text: trace.sql(text).to_pylist(),
            workload._replace(library=True),
            observed=True,
            timed=False,
        )
        assert list(found) == [
            "5 kernels were launched, and 6 rows of `kernels` are ours",
            "1 of our kernels are not in the span that launched them",
            "6 kernels have the backend's own row, and not the profiler's",
            "the BLAS library's kernel is not in the span that called it",
            "the upload was 1,024 bytes, and `copies` has 0",
            "the download was 1,024 bytes, and `copies` has 0",
        ]


def test_a_miscounted_site_is_a_fault(tmp_path):
    workload, device = selftest_recording.Workload(Size.TINY), DeviceDouble()
    zero = device.zero
    device.zero = lambda address, size_bytes, stream: (
        zero(address, size_bytes, stream),
        device.queues[stream].append(lambda: ctypes.memset(address + lanes_of_a_load, 1, 1)),
    )
    lanes_of_a_load = salt_buffer.SITE.itemsize + salt_buffer.SITE.fields["lanes"][1]
    with warpforge.trace(tmp_path / "t"):
        workload.run(device.backend(), warpforge.span)
    with warpforge.open(tmp_path / "t") as trace:
        found = selftest_recording._salt_faults(
            lambda text: trace.sql(text).to_pylist(), workload, timed=False
        )
        assert "a site that made 64 accesses counted 65" in found


@pytest.mark.parametrize(
    "chip", [Chip("gfx942", 304, 64), Chip("gfx1100", 48), Chip("sm_90", 132)], ids=str
)
def test_the_tiny_size_launches_every_build(chip):
    device, launched = DeviceDouble(), set()
    device.facts, device.compiler = device.facts._replace(chip=chip), lambda: "none"
    device.launch = lambda kernel, launch, arguments, stream: launched.add(launch)
    selftest.examine(device.backend(), Size.TINY, [Tier.OPTIMIZED_OBSERVABLE, Tier.CORRECTNESS])
    lists = (plan.variants, half_plan.variants)
    builds = {b for salt in Salt for each in lists for b in each(salt, chip.warp, chip.target)}
    assert {launch.variant for launch in launched} == builds
    several = {launch.variant for launch in launched if launch.blocks > 1}
    assert several >= {build for build in builds if build.entry == "wf_dot"}


@pytest.mark.parametrize(
    ("inside_ns", "whole_ns", "fault"),
    [
        (950_000, 1_000_000, None),
        (4_000, 30_000, None),
        (None, 1_000_000, None),
        (3_800_000, 1_000_000, "wrong rate"),
        (240_000, 1_000_000, "wrong rate"),
        (0, 30_000, "stands still"),
    ],
)
def test_salt_must_keep_time_with_its_kernel(inside_ns, whole_ns, fault):
    found = list(selftest_recording._timer_faults([(inside_ns, whole_ns)] * 3))
    assert [fault in text for text in found] == ([True] if fault else [])
