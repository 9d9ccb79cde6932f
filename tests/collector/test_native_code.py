"""The collector under sanitizers, and what it asks of the allocator and of the system."""

import platform
import re
import shutil
from pathlib import Path

import pytest

from tests.doubles.build import HERE, build_doubles, compile_cpp, doubles_environment
from tests.driving import execute, losses, need, rows, value
from warpforge._capture import build
from warpforge._journal import control
from warpforge._journal.layout import TraceFolder
from warpforge._resources import COLLECTOR_LIBRARY


def new_trace(path, steering=None):
    TraceFolder(path).create(overwrite=False, overwrite_hint="")
    if steering:
        control.write(TraceFolder(path), steering)
    return path


def build_stress(folder, doubles, flags=()):
    source, driver = Path(__file__).with_name("stress.cpp"), doubles / "libcuda.so.1"
    compile_cpp(
        *flags, "-rdynamic", source, HERE / "nvtx_user.cpp", driver, "-o", folder / "stress"
    )


def stress_program(folder, doubles, library):
    env = doubles_environment(doubles)
    env |= {"CUDA_INJECTION64_PATH": library, "NVTX_INJECTION64_PATH": library}

    def run(trace, *arguments, status=0, steering=None):
        # Older sanitizers cannot cope with the address randomisation of newer kernels.
        fixed = ["setarch", platform.machine(), "-R"]
        prefix = fixed if shutil.which("setarch") and not execute(*fixed, "true").returncode else []
        command = [*prefix, folder / "stress", *arguments]
        ours = {"WARPFORGE_TRACE": new_trace(trace, steering), "WARPFORGE_FORCE_FLUSH": 0}
        result = execute(*command, env=env | ours)
        assert (result.returncode, result.stderr) == (status, ""), result.stderr
        return result.stdout

    return run


@pytest.fixture
def stress(built, double_environment):
    doubles = double_environment["LD_LIBRARY_PATH"]
    folder = built("stress", lambda folder: build_stress(folder, doubles))
    return stress_program(folder, doubles, COLLECTOR_LIBRARY)


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_the_sanitizers_find_nothing(tmp_path, double_environment, sanitizer):
    flags = [f"-fsanitize={sanitizer}", "-O0", "-g1"]  # As well checked, and built sooner.
    (tmp_path / "probe.cpp").write_text("int main() {}")
    probe = execute(*build.compiler(), *flags, tmp_path / "probe.cpp", "-o", tmp_path / "probe")
    need(probe.returncode == 0, f"the compiler's {sanitizer} sanitizer")
    library = tmp_path / "collector.so"
    build.build(str(library), flags)
    build_doubles(tmp_path, flags=flags)
    build_stress(tmp_path, tmp_path, flags)
    run = stress_program(tmp_path, tmp_path, library)
    run(tmp_path / "threads", "threads")
    counts = (
        "select (select count(*) from kernels), (select count(*) from spans), count(*) from logs"
    )
    assert rows(tmp_path / "threads", counts) == [(4 * 2000 * 15, 4 * 2000 * 2, 4 * 2000)]
    assert losses(tmp_path / "threads") == {}
    later = [new_trace(tmp_path / "later" / str(number)) for number in range(8)]
    run(tmp_path / "first", "restarts", tmp_path / "later", len(later))
    for trace in later:
        assert value(trace, "select count(*) = count(distinct kernel_id) from kernels")
        assert "damaged_frame" not in losses(trace)
    check_contexts(run, tmp_path / "contexts")
    run(tmp_path / "salt", "salt")
    assert value(tmp_path / "salt", "select count(*) from salt") == 3 * 5 * 10 * 5
    check_sampled(run, tmp_path / "sampled")


def check_sampled(run, trace):
    run(trace, "sampled", 6, steering=control.Control(1, False, 30_000_000, 100_000_000))
    assert losses(trace) == {}
    assert value(trace, "select count(*) from windows where duration_ns > 0") >= 6
    assert rows(trace, "select distinct state from api_calls where category = 'launch'") == [
        ("confirmed",)
    ]


def check_contexts(run, trace):
    launches, held = map(int, run(trace, "contexts", 10).split())
    assert value(trace, "select count(*) from kernels") == launches
    assert (losses(trace), held) == ({}, 0)
    assert rows(trace, "select distinct value from counters where unit = 'warp'") == [(6_720_000,)]
    assert value(trace, "select count(distinct function) from pc_samples") == 20
    assert value(trace, "select count(distinct name) from device_samples") == 4


def test_a_launch_allocates_nothing(tmp_path, stress):
    assert stress(tmp_path / "trace", "allocations") == "0\n"
    assert len(TraceFolder(tmp_path / "trace").segments(0)) > 2  # It went through rotations.


def test_sampled_windows_cycle_under_threads(tmp_path, stress):
    check_sampled(stress, tmp_path / "trace")


def test_exit_from_a_signal_handler_never_hangs(tmp_path, stress):
    for attempt in range(30):  # Many of these catch the thread inside the journal's lock.
        stress(tmp_path / str(attempt), "exit_in_handler", status=7)


def test_memory_does_not_grow_with_the_length_of_a_run(gpu):
    result = gpu.run("""
        import re
        def peak(pid):
            return re.search(r"VmHWM:\\s*(\\d+)", open(f"/proc/{pid}/status").read())[1]
        init()
        for steps in (600, 2400):
            for step in range(steps):
                with warpforge.span(f"step {step}"):
                    launch_many(1000)
                time.sleep(0.002)
            print(peak("self"), peak(os.getppid()))
    """)
    early, late = ([int(kb) / 1000 for kb in line.split()] for line in result.stdout.splitlines())
    # Keeping even 40 bytes of each later kernel would take 96 MB.
    assert late[0] - early[0] < 40
    assert late[1] - early[1] < 90
    assert value(gpu.trace, "select count(*) from kernels") == 3_000_000


def test_the_collector_needs_only_libc(double_environment):
    need(shutil.which("readelf"), "readelf")
    needed = re.findall(r"NEEDED.*\[(.*)\]", execute("readelf", "-d", COLLECTOR_LIBRARY).stdout)
    assert needed
    assert all(re.match(r"(libc|libdl|libpthread)\.so|ld-linux", name) for name in needed)
    # On an old glibc, asking libc itself for these fails.
    assert {"libpthread.so.0", "libdl.so.2"} <= set(needed)
    symbols = execute("readelf", "-W", "--dyn-syms", COLLECTOR_LIBRARY).stdout
    sources = dict(re.findall(r"UND (\w+)@\S+ \((\d+)\)", symbols))
    moved = [name for name in sources if re.fullmatch(r"pthread_(?!self)\w+|dl[a-z]+", name)]
    assert moved
    assert sources["getpid"] not in {sources[name] for name in moved}
    assert build.platform_tag(COLLECTOR_LIBRARY).startswith("manylinux_2_17_")
