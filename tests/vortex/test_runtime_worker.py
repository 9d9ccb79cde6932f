"""Finding and recognising the library, and the life of the process that holds it."""

import gc
import itertools
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import warpforge
from tests.driving import ROOT, execute
from tests.vortex import hosting
from tests.vortex.hosting import ADD, get, is_running, probe, put, refusal, wait_for, worker_of
from tests.vortex.hosting import gpu as gpu
from tests.vortex.hosting import own_runtimes as own_runtimes
from warpforge._backends.vortex import machine
from warpforge._backends.vortex.transcript import Transcript
from warpforge._cli import doctor


@pytest.mark.parametrize(
    ("version", "words"),
    [("3", "is Vortex 3.x (it exports vx_device_open)"), ("2.1", "is older than Vortex 2.2")],
)
def test_other_versions_are_refused_by_name_before_any_call(vortex_double, version, words):
    vortex_double.configure(version=version)  # Each of its functions aborts.
    code, message = refusal(warpforge.backend, "vortex")
    assert (code, words in message, "2.2 to commit 31e4765d" in message) == (801, True, True)


@pytest.mark.parametrize(
    ("function", "words"),
    [("vx_start_g", "is Vortex 3.x"), ("vxCreateContext", "is not a Vortex runtime")],
)
def test_an_unknown_library_is_refused(vortex_double, function, words):
    flags = ["-shared", "-nostdlib", "-xc", "-", "-o", vortex_double.path]
    assert execute("g++", *flags, input=f"void {function}(void) {{}}").returncode == 0
    assert words in refusal(warpforge.backend, "vortex")[1]


def test_what_is_missing_is_named(vortex_double, monkeypatch, tmp_path):
    assert refusal(warpforge.backend, "vortex", 1)[0] == 101
    monkeypatch.setenv("VORTEX_DRIVER", "opae")
    code, message = refusal(warpforge.backend, "vortex")
    assert (code, "needs libvortex-opae.so" in message) == (100, True)
    monkeypatch.setenv("WARPFORGE_VORTEX", str(tmp_path))
    assert "which has no libvortex.so" in refusal(warpforge.backend, "vortex")[1]
    (tmp_path / "libvortex.so").write_text("text")
    assert "cannot load libvortex.so" in refusal(warpforge.backend, "vortex")[1]


def test_the_loaders_path_serves_without_the_variable(vortex_double, monkeypatch):
    vortex_double.configure(version="2.2", cores=2, warps=8, threads=2, xlen=64)
    monkeypatch.delenv("WARPFORGE_VORTEX")
    monkeypatch.chdir(vortex_double.folder.parent)
    monkeypatch.setenv("LD_LIBRARY_PATH", vortex_double.folder.name)
    gpu = warpforge.backend("vortex")
    gpu.set_device(0)
    device = gpu.get_device_properties()
    assert (device.name, device.max_threads_per_block) == ("Vortex simx RV64 2c8w2t", 16)
    assert (device.library, device.extensions) == (str(vortex_double.path), "imfd")
    assert [call.first for call in vortex_double.calls("vx_dev_caps")] == list(range(8))
    assert warpforge.backend("auto").name != "vortex"


def test_the_worker_records_nothing_and_leaves_nothing(any_vortex, monkeypatch, tmp_path, capfd):
    monkeypatch.chdir(tmp_path)
    for name in ("WARPFORGE_TRACE", "CUDA_INJECTION64_PATH"):
        monkeypatch.setenv(name, str(tmp_path / "injected"))
    gpu = warpforge.backend("vortex")
    worker = worker_of(gpu)
    facts = Path(f"/proc/{worker.process.pid}")
    assert b"injected" not in (facts / "environ").read_bytes()
    assert "numpy" not in (facts / "maps").read_text()
    assert re.search(r"core file size +[01] ", (facts / "limits").read_text())
    for name in ("WARPFORGE_TRACE", "CUDA_INJECTION64_PATH"):
        monkeypatch.delenv(name)
    gpu.launch_kernel(probe(gpu), 20, 4, [ADD, gpu.malloc(320), 80, None])
    logs = list(Path(worker.folder).glob("trace/*.log*"))
    assert logs
    assert [log.stat().st_size for log in logs] == [0] * len(logs)
    worker.end()
    assert not os.path.exists(worker.folder)
    assert (list(tmp_path.iterdir()), capfd.readouterr()) == ([], ("", ""))


def test_a_worker_outlives_its_thread_and_is_replaced_if_killed(any_vortex):
    opener = threading.Thread(target=warpforge.backend, args=["vortex"])
    opener.start()
    opener.join()
    gpu = warpforge.backend("vortex")
    worker = worker_of(gpu)
    data = put(gpu, [1])
    gpu.launch_kernel(probe(gpu), 1, 1, [ADD, data, 1, None])
    assert worker_of(gpu) is worker
    worker.process.kill()
    worker.process.wait()
    gpu.launch_kernel(probe(gpu), 1, 1, [ADD, data, 1, None])
    assert get(gpu, data, 1) == [3]


def test_ctrl_c_ends_the_kernel_and_the_device_goes_on(gpu, monkeypatch):
    class Terminal:
        def write(self, text):  # The kernel says hello before it spins.
            signal.raise_signal(signal.SIGINT)

    kernel, data, worker = probe(gpu), put(gpu, [1]), worker_of(gpu)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Terminal())
        with pytest.raises(KeyboardInterrupt):
            gpu.launch_kernel(kernel, 1, 1, [hosting.SPIN, data, 1, put(gpu, [0])])
    signal.signal(signal.SIGINT, before)
    assert not is_running(worker.process.pid)
    gpu.launch_kernel(kernel, 1, 1, [ADD, data, 1, None])
    assert get(gpu, data, 1) == [2]


def _interrupted(call, step):
    """Ctrl-C, as the step'th Python function is entered or resumed. Gives it, if it came."""
    steps = itertools.count()

    def interrupt(frame, event, argument):
        if frame.f_code.co_name != "<genexpr>" and next(steps) == step:  # Closing one hides it.
            raise KeyboardInterrupt

    before = sys.gettrace()
    gc.disable()  # Or it may come in some other test's finaliser.
    try:
        sys.settrace(interrupt)
        call()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.settrace(before)
        gc.enable()
    return None


def test_ctrl_c_at_any_moment_leaves_the_device_usable(vortex_double):
    gpu = warpforge.backend("vortex")
    data, step = put(gpu, [1]), 0
    # A prompt keeps the last error, and with it every frame that it cut short.
    while _kept := _interrupted(lambda: gpu.malloc(4), step):
        assert get(gpu, data, 1) == [1]
        step += 1
    assert step > 5


def test_ctrl_c_never_leaves_half_of_what_a_launch_did(vortex_double, monkeypatch):
    gpu, accept = warpforge.backend("vortex"), machine.Machine.accept

    class Cut(dict):
        def items(self):
            for item in super().items():
                yield item
                if not vars(self):
                    self.was_cut = True
                    raise KeyboardInterrupt

    def cut_short(self, kernel, run):
        accept(self, kernel, run._replace(allocations=Cut(run.allocations)))

    monkeypatch.setattr(machine.Machine, "accept", cut_short)
    data, counts = put(gpu, [0]), put(gpu, [0, 0])
    with pytest.raises(KeyboardInterrupt):
        gpu.launch_kernel(probe(gpu), 1, 1, [hosting.COUNT, data, 1, counts])
    assert (get(gpu, data, 1), get(gpu, counts, 2)) == ([1], [41, 1])


def test_a_library_that_was_rebuilt_is_a_new_device(vortex_double, capfd):
    old = warpforge.backend("vortex")
    data, simulator = put(old, [1]), vortex_double.folder / "libsimx.so"
    vortex_double.configure(warps=8)
    assert warpforge.backend("vortex").get_device_properties().warps_per_core == 4
    content = simulator.read_bytes()
    simulator.unlink()
    simulator.write_bytes(content + b"rebuilt")
    new = warpforge.backend("vortex")
    assert [each.get_device_properties().warps_per_core for each in (old, new)] == [4, 8]
    assert "on another device" in refusal(new.free, data)[1]
    worker_of(old).end()
    old.launch_kernel(probe(old), 1, 1, [ADD, data, 1, None])
    assert (get(old, data, 1), "was rebuilt while in use" in capfd.readouterr().err) == ([2], True)
    worker_of(old).end()


_FORKS_AND_SPINS = """
import os, sys, warpforge
gpu = warpforge.backend("vortex")
flag = gpu.malloc(4)
if not os.fork():
    try:
        gpu.malloc(4)
    except warpforge.VortexError as error:
        print(error)
    warpforge.backend("vortex").malloc(4)
    sys.exit()
worker = gpu._runtime.machine.connection
print(os.wait()[1], worker.is_alive, worker.process.pid, worker.folder)
gpu.launch_kernel(gpu.load(sys.argv[1]), 1, 1, [3, None, 0, flag])
"""


def test_a_fork_is_told_and_a_killed_parent_takes_its_running_worker(gpu, tmp_path):
    (tmp_path / "probe.elf").write_bytes(probe(gpu)._elf)
    command = [sys.executable, "-u", "-c", _FORKS_AND_SPINS, tmp_path / "probe.elf"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        try:
            told, facts, printed = (parent.stdout.readline() for _ in range(3))
        finally:
            parent.kill()
    status, was_alive, pid, folder = facts.strip().split(" ", 3)
    assert "was forked from it" in told
    assert (status, was_alive, printed) == ("0", "True", "#0: hello\n")
    wait_for(lambda: not is_running(pid))
    assert not os.path.exists(folder)


def test_last_words_are_few_and_plain(capsys):
    transcript = Transcript()
    transcript.feed(b"".join(b"line %d\n" % number for number in range(100)) + b"#3: a\xff")
    transcript.feed(b"b\n\x1b[2Jthe end")
    assert capsys.readouterr().out == "#3: a\\xffb\n"
    assert transcript.last_words().startswith("line 94 | ")
    assert transcript.last_words().endswith("line 99 |  [2Jthe end")


def test_doctor_checks_vortex_only_for_those_who_use_it(vortex_double, monkeypatch):
    probe(warpforge.backend("vortex"))  # It skips where there is no compiler.
    compiler, backend = doctor._vortex_checks()
    assert (compiler[:2], backend[:2]) == (("Vortex compiler", True), ("Backend vortex", True))
    assert str(vortex_double.path) in backend[2]
    shutil.rmtree(vortex_double.folder)
    assert [works for _, works, _ in doctor._vortex_checks()] == [True, False]
    for name in ("WARPFORGE_VORTEX", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    assert not list(doctor._vortex_checks())


def test_the_example_and_the_manuals_program_run(gpu, capsys):
    probe(gpu)
    runpy.run_path(str(ROOT / "examples/vortex_saxpy.py"), run_name="__main__")
    assert "error 700" in capsys.readouterr().out
    [program] = re.findall(r"```py\n(.*?)```", (ROOT / "docs/vortex.md").read_text(), re.DOTALL)
    exec(program, {})
    assert re.fullmatch(r"\[0. 2. 4.\] \d+\n", capsys.readouterr().out)


def test_a_worker_that_has_leaked_many_descriptors_is_replaced(vortex_double, monkeypatch):
    monkeypatch.setattr(machine, "_MOST_DESCRIPTORS", 3)
    gpu = warpforge.backend("vortex")
    data, worker = put(gpu, [1]), worker_of(gpu)
    gpu.launch_kernel(probe(gpu), 1, 1, [ADD, data, 1, None], counters="all")
    assert (worker.is_alive, get(gpu, data, 1)) == (False, [2])
