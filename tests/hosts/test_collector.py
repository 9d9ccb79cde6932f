"""The real collector and `run` on two hosts, which see neither each other's boot nor locks."""

import os
import signal

from tests.doubles.build import HERE, compile_cpp
from tests.driving import losses, rows
from tests.peers.processes import eventually
from warpforge._journal.layout import TraceFolder

PROGRAM = """
    init()
    with warpforge.span("step"):
        launch_many(10 + int(os.environ["RANK"]))
        synchronize()
    print(os.getpid(), flush=True)
    print(os.getpid(), flush=True)
    sys.stdin.read()
"""


def test_ranks_on_two_hosts_share_a_trace_and_a_killed_one_ends_at_once(gpu, monkeypatch):
    library = gpu.folder / "libhost_double.so"
    compile_cpp("-shared", "-fPIC", "-U_FORTIFY_SOURCE", HERE / "host_double.cpp", "-o", library)

    def start(rank):
        job = {"RANK": rank, "WORLD_SIZE": 2, "MASTER_ADDR": "node0", "MASTER_PORT": 29500}
        with monkeypatch.context() as there:
            for name, setting in (job | {"HOST_DOUBLE": rank, "LD_PRELOAD": library}).items():
                there.setenv(name, str(setting))
            return gpu.start(PROGRAM, flags=["--overwrite"])

    endings = "select host, ending from processes where role = 'program' order by 1"
    with start(0) as first, start(1) as second:
        assert rows(gpu.trace, endings) == [("node0", "running"), ("node1", "running")]
        assert eventually(lambda: len(rows(gpu.trace, "select 1 from kernels")) == 21)
        os.kill(int(second.stdout.readline()), signal.SIGKILL)
        assert second.wait() == 128 + signal.SIGKILL
        assert [*map(TraceFolder(gpu.trace).is_alive, range(4))] == [True, True, False, False]
        assert "21 kernels, 2 spans" in first.communicate()[1]
    counts = "select host, count(distinct kernel_id) from kernels join processes using (process_id)"
    assert rows(gpu.trace, f"{counts} group by 1 order by 1") == [("node0", 10), ("node1", 11)]
    assert [*losses(gpu.trace)] == ["abrupt_end"]
