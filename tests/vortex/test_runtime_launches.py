"""Launches that work and launches that fail, on the double and on SimX."""

import copy
import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import warpforge
from tests.driving import rows
from tests.vortex import hosting, linking
from tests.vortex.hosting import ADD, COUNT, foreign, get, probe, put, refusal, worker_of
from tests.vortex.hosting import gpu as gpu
from tests.vortex.hosting import own_runtimes as own_runtimes
from warpforge._backends.vortex import machine

_BARE = 'struct A { int* out; }; extern "C" void kernel_body(A* a) { *a->out = 1; }'


def check_against_dump(gpu):
    data = put(gpu, range(30))
    ran = gpu.launch_kernel(probe(gpu), 5, 7, [ADD, data, 30, None])
    assert get(gpu, data, 30) == list(range(1, 31))
    dumped = re.findall(r"PERF: (?:core\d+: )?instrs=(\d+), cycles=(\d+)", ran.dump)
    *cores, total = [tuple(map(int, each)) for each in dumped]
    assert total == (ran.instructions, ran.cycles)
    assert (cores or [total]) == [(core["instructions"], core["cycles"]) for core in ran.cores]
    assert ran.cycles == max(core["cycles"] for core in ran.cores) > 0
    return ran


def test_cycles_and_instructions_equal_vortexs_own_dump(gpu):
    check_against_dump(gpu)


def test_cycles_are_the_slowest_cores_and_not_the_sum(vortex_double):
    vortex_double.configure(cores=2)
    first, second = check_against_dump(warpforge.backend("vortex")).cores
    assert first["cycles"] != second["cycles"]


def test_a_replay_adds_counters_and_changes_neither_memory_nor_cycles(any_vortex, gpu, capsys):
    data, counts = put(gpu, [0] * 8), put(gpu, [0, 0])
    pipeline, memory, both, again = (
        gpu.launch_kernel(probe(gpu), 2, 4, [COUNT, data, 8, counts], counters=choice)
        for choice in (None, "memory", "all", "pipeline")
    )
    assert (get(gpu, data, 8), get(gpu, counts, 2)) == ([4] * 8, [44, 4])
    assert "scoreboard_stalls" in pipeline.counters.keys() - memory.counters.keys()
    assert "socket.dcache_reads" in memory.counters.keys() - pipeline.counters.keys()
    assert both.counters == {**pipeline.counters, **memory.counters}
    assert again.cores == pipeline.cores
    assert pipeline.cycles == memory.cycles
    gpu.launch_kernel(probe(gpu), 1, 1, [hosting.PRINT, data, 0, None], counters="all")
    # Once. SimX gives a line with no end as it closes, and the double drops it.
    assert capsys.readouterr().out == "#0: hello\n" + "#0: bye\n" * (not any_vortex.is_double)


def test_counters_are_chosen_by_our_variable_and_not_by_vortexs(any_vortex, monkeypatch):
    monkeypatch.setenv("VORTEX_PROFILING", "1")
    monkeypatch.setenv("WARPFORGE_VORTEX_COUNTERS", "memory")
    gpu = warpforge.backend("vortex")
    launch = probe(gpu), 1, 1, [ADD, None, 0, None]
    chosen = gpu.launch_kernel(*launch).counters
    assert "fetches" not in chosen
    pipeline = gpu.launch_kernel(*launch, counters="pipeline").counters
    assert chosen["socket.icache_reads"] != pipeline["scheduler_idle"]  # They share a slot.
    assert ("coalescer_misses" in chosen) == (gpu.get_device_properties().version == "2.3")
    assert ("cluster.l2_reads" in chosen) == ("l2" in gpu.get_device_properties().parts)
    monkeypatch.setenv("WARPFORGE_VORTEX_COUNTERS", "both")
    assert "WARPFORGE_VORTEX_COUNTERS is 'both'" in refusal(gpu.launch_kernel, *launch)[1]


def test_each_failure_is_an_error_and_an_event_and_the_next_launch_works(gpu, tmp_path):
    kernel, data, flag = probe(gpu), put(gpu, [10, 20]), put(gpu, [0])
    too_many = gpu.get_device_properties().max_threads_per_block + 1
    failures = [
        (700, "a write to 0x10108, just past the end", 2, [hosting.WRITE, data, 2, data + 8], 60),
        (9, f"has {too_many} threads", too_many, [ADD, data, 2, None], 60),
        (702, "stopped after 0.1 s", 2, [hosting.SPIN, data, 2, flag], 0.1),
    ]
    with warpforge.trace(tmp_path / "trace"):
        for done, (code, words, block, arguments, limit_s) in enumerate(failures, 1):
            found = refusal(gpu.launch_kernel, kernel, 1, block, arguments, timeout_s=limit_s)
            assert (found[0], words in found[1]) == (code, True), found
            gpu.launch_kernel(kernel, 1, 2, [ADD, data, 2, None])
            assert get(gpu, data, 2) == [10 + done, 20 + done]
    query = "select result from api_calls where name = 'vortex.launch' order by start_ns"
    assert rows(tmp_path / "trace", query) == [(700,), (0,), (9,), (0,), (702,), (0,)]
    query = """select count(*) from kernels join counters using (kernel_id)
               where counters.name in ('cycles', 'scoreboard_stalls', 'socket.dcache_reads')"""
    assert rows(tmp_path / "trace", query) == [(3 * 3,)]


def test_a_fault_says_where_it_was(gpu):
    data, freed = put(gpu, [1, 2]), put(gpu, [3])
    kept = put(gpu, np.array([freed.address], np.uint64).view(np.int32))
    gpu.launch_kernel(probe(gpu), 1, 1, [hosting.FOLLOW, data, 0, kept])
    assert get(gpu, freed, 1) == [9]
    gpu.free(freed)
    for mode, other, words in [
        (hosting.READ, None, "a read of 0x0, which a null pointer would give"),
        (hosting.READ, data - 4, "4 bytes before the start of the allocation of 8 bytes"),
        (hosting.WRITE, data + 0xC000_0000, "which is in no allocation"),
        (hosting.FOLLOW, kept, f"a write to {freed.address:#x}"),
    ]:
        code, message = refusal(gpu.launch_kernel, probe(gpu), 1, 2, [mode, data, 2, other])
        assert (code, words in message) == (700, True), message
    assert get(gpu, data, 2) == [1, 2]


def test_variables_outlast_other_kernels_and_failures(gpu, tmp_path):
    counts = put(gpu, [0, 0])
    count = probe(gpu), 1, 1, [COUNT, None, 0, counts]
    gpu.launch_kernel(*count)
    gpu.launch_kernel(foreign(gpu, tmp_path), 1, 1, [hosting.EXIT, 0])
    gpu.launch_kernel(*count)
    refusal(gpu.launch_kernel, probe(gpu), 1, 1, [COUNT, None, 0, counts + 4])
    gpu.launch_kernel(*count)
    assert get(gpu, counts, 2) == [43, 3]


def test_aborts_and_exit_codes_are_explained(gpu, tmp_path):
    kernel = foreign(gpu, tmp_path)
    last_core = gpu.get_device_properties().cores - 1
    for arguments, code, pattern in [
        ([hosting.DIVERGE, 0], 719, r"different ways .* at part0.cpp:\d+\. .*divergent branch!"),
        ([hosting.EXIT, -1], 719, "^foreign: it ended with exit code -1$"),
        ([hosting.VANISH, last_core], 700, f"core {last_core} ended without storing its counters"),
        ([hosting.SCRIBBLE, 0], 700, "a write to 0x8.*, in its own code"),
    ]:
        found = refusal(gpu.launch_kernel, kernel, 1, 1, arguments)
        assert (found[0], bool(re.search(pattern, found[1]))) == (code, True), found
    found = refusal(gpu.launch_kernel, probe(gpu), 1, 1, [hosting.ASSERT, None, 0, None])
    assert "an assert failed on line 17" in found[1]
    assert gpu.launch_kernel(kernel, 1, 1, [hosting.EXIT, 0]).cycles == 10 + last_core


def test_a_fault_on_only_a_later_core_is_found(vortex_double, tmp_path):
    vortex_double.configure(cores=3)
    gpu = warpforge.backend("vortex")
    assert "core 2" in refusal(gpu.launch_kernel, foreign(gpu, tmp_path), 1, 1, [2, 2])[1]


def test_bad_launches_never_reach_the_device(vortex_double):
    gpu = warpforge.backend("vortex")
    freed, room = gpu.malloc(4), gpu.get_device_properties().shared_bytes_per_block - 64
    gpu.free(freed)
    good = {"kernel": probe(gpu), "grid": 1, "block": 1, "arguments": [ADD, None, 0, None]}
    for changed, code, words in [
        ({"block": (4, 2, 3)}, 9, "has 24 threads, and this device runs at most 16"),
        ({"block": (1, 0)}, 9, "the block is (1, 0)"),
        ({"grid": (1, 1, 1, 1)}, 9, "one to three"),
        ({"grid": {1, 2}}, 9, "the grid is {1, 2}"),
        ({"grid": 2.0}, 9, "the grid is 2.0"),
        ({"grid": (1 << 16, 1 << 16)}, 9, "2**32"),
        ({"shared_bytes": room + 1}, 9, "(64 static and 4,033 dynamic), and this device has 4,096"),
        ({"shared_bytes": -1}, 1, "shared_bytes is -1"),
        ({"timeout_s": float("nan")}, 1, "timeout_s is nan"),
        ({"counters": "cache"}, 1, "pipeline, memory, all"),
        ({"kernel": "probe"}, 1, "what `compile` or `load` gave"),
        ({"arguments": [ADD]}, 1, "it takes 4 "),
        ({"arguments": [ADD, freed, 0, None]}, 17, "has been freed"),
    ]:
        found = refusal(gpu.launch_kernel, **good | changed)
        assert (found[0], words in found[1]) == (code, True), found
    assert not vortex_double.calls("vx_start")
    assert all(call.first < 1 << 31 for call in vortex_double.calls("vx_mem_reserve"))
    gpu.launch_kernel(**good, shared_bytes=room)


def test_a_kernel_for_another_device_is_refused(vortex_double, tmp_path):
    gpu = warpforge.backend("vortex")
    for xlen, flags, words in [
        (64, [], "it is for RV64, and the device is RV32"),
        (32, ["-march=rv32imaf"], "extension A, which the device lacks: compile it for rv32imf"),
        (32, ["-Wl,-Ttext=0x20000,-e,0x20000"], "link it at 0x80000000"),
    ]:
        found = refusal(gpu.load, hosting.foreign_file(tmp_path, xlen, *flags))
        assert (found[0], words in found[1]) == (200, True), found
    bare = linking.link(tmp_path, _BARE, flags=["-march=rv32imf", "-Wl,-e,kernel_body"])
    assert "starts in kernel_body, with no stack" in refusal(gpu.load, bare)[1]
    assert "No such file" in refusal(gpu.compile, "saxpy.hip")[1]
    for options in ("-O1", None, iter(["-O1"])):
        assert "list of strings" in refusal(gpu.compile, hosting.SOURCE, options=options)[1]
    assert refusal(gpu.compile, hosting.SOURCE, 3) == (1, "name is 3: give a kernel's name")
    assert refusal(gpu.load, bare, struct=int)[0] == 1
    assert "the path of an ELF file" in refusal(gpu.load, bare.read_bytes())[1]
    kernel = probe(gpu)
    vortex_double.configure(driver="rtlsim", shared_bytes=8192)
    found = refusal(warpforge.backend("vortex").launch_kernel, kernel, 1, 1, [ADD, None, 0, None])
    assert "16,384 bytes of local memory among blocks, and this device has 8,192" in found[1]


def test_a_kernel_is_uploaded_when_it_is_launched_and_not_resident(vortex_double, tmp_path):
    with warpforge.trace(tmp_path / "trace"):
        gpu = warpforge.backend("vortex")
        ours = probe(gpu), 1, 1, [ADD, None, 0, None]
        other = foreign(gpu, tmp_path), 1, 1, [hosting.EXIT, 0]
        gpu.free(put(gpu, [1]))
        for launch in (ours, ours, other, ours):
            gpu.launch_kernel(*launch)
        gpu.synchronize()
    query = "select string_agg(name[8:], ' ' order by start_ns) from api_calls"
    assert rows(tmp_path / "trace", query) == [
        ("open malloc memcpy free launch upload launch launch upload launch upload synchronize",)
    ]


@pytest.mark.parametrize("driver", ["simx", "xrt"])
def test_threads_take_turns(vortex_double, monkeypatch, driver):
    monkeypatch.setattr(machine, "_RUNS_FOR_A_WORKER", 9)
    vortex_double.configure(driver=None if driver == "simx" else driver)
    gpu = warpforge.backend("vortex")
    kernel, total, first = probe(gpu), put(gpu, [0]), worker_of(gpu)

    def work(number):
        own = put(gpu, [number] * 3)
        gpu.launch_kernel(kernel, 1, 3, [ADD, own, 3, None])
        gpu.launch_kernel(kernel, 1, 1, [ADD, total, 1, None], counters="all")
        return get(gpu, own, 3)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [[number + 1] * 3 for number in range(4)]
    assert get(gpu, total, 1) == [4]
    # Only SimX is opened anew for each run, and needs a new worker from time to time.
    assert (len(vortex_double.calls("vx_dev_open")), first.is_alive) == (
        (12, False) if driver == "simx" else (1, True)
    )


def test_a_replay_that_fails_costs_only_its_counters(vortex_double, monkeypatch, capfd):
    gpu, run = warpforge.backend("vortex"), machine.Machine.run

    def run_once(*arguments, is_replay):
        if is_replay:
            vortex_double.once("abort", "vx_start")
        return run(*arguments, is_replay=is_replay)

    monkeypatch.setattr(machine.Machine, "run", run_once)
    data = put(gpu, [1])
    ran = gpu.launch_kernel(probe(gpu), 1, 1, [ADD, data, 1, None], counters="all")
    assert ("fetches" in ran.counters, "shared_reads" in ran.counters) == (True, False)
    assert get(gpu, data, 1) == [2]
    assert "no memory counters, as its replay failed" in capfd.readouterr().err


def test_an_operations_result_serves_as_a_pointer(vortex_double):
    gpu = warpforge.backend("vortex")
    array, found = gpu.array([1.5, 2.5]), np.zeros(2, np.float32)
    gpu.memcpy(array, np.float32(4))
    gpu.memcpy(found, array)
    assert found.tolist() == [4, 2.5]
    gpu.memset(array, 0, 4)
    assert np.asarray(array).tolist() == [0, 2.5]
    assert "freed once it is dropped" in refusal(gpu.free, array)[1]
    assert "is empty" in refusal(gpu.memcpy, found, gpu.array([]))[1]


def test_a_result_can_be_saved_and_a_pointer_copied(vortex_double):
    gpu = warpforge.backend("vortex")
    ran = gpu.launch_kernel(probe(gpu), 1, 1, copy.deepcopy([ADD, put(gpu, [1]), 1, None]))
    assert pickle.loads(pickle.dumps(ran)) == ran
    assert json.loads(json.dumps([ran.counters, *ran.cores]))[1]["cycles"] == ran.cycles
