"""Rings of real programs, with the real collector and a keeper of their own."""

import os
import signal

from tests.driving import cli_here, losses, rows
from tests.ring.rings import wait_until
from warpforge._journal import expiry
from warpforge._journal.layout import TraceFolder
from warpforge._store.manifest import Manifest
from warpforge._store.ring_lead import Lead

# Logs that do not compress. So that a starved keeper cannot fail the test, the program waits for
# it near the limit, and gives up loudly.
FILL = """
import base64
from warpforge._journal.layout import TraceFolder
from warpforge._store.ring_survey import size_bytes

def fill(megabytes):
    for step in range(megabytes):
        with warpforge.span("step", step=step):
            launch_many(50, "work")
            for _ in range(32):
                with warpforge.span("noise", text=base64.b85encode(os.urandom(24_000)).decode()):
                    pass
        deadline = time.monotonic() + 100
        while size_bytes(TraceFolder(TRACE)) > 29_000_000:
            assert time.monotonic() < deadline, "nothing bounds the folder"
            time.sleep(0.02)
    synchronize()
"""


def test_the_bound_outlasts_a_kill_of_the_launcher(gpu):
    code = f"""{FILL}
print(flush=True)
sys.stdin.readline()  # It has no writer yet.
init()
with warpforge.span("run"):
    fill(40)
print("done", flush=True)
"""
    process = gpu.start(code, flags=["--max-size", "32MB"])
    trace = TraceFolder(gpu.trace)
    wait_until(lambda: list(gpu.trace.glob("journal/programs/*")))
    os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: Manifest.load_usable(trace, 0).complete)  # The keeper has taken over.
    out, err = process.communicate("\n", timeout=300)  # The keeper holds standard error to its end.
    assert (out, err) == ("done\n", "")
    assert not Lead(trace).is_taken()
    assert sum(path.stat().st_size for path in gpu.trace.rglob("*")) < 32_000_000
    assert losses(gpu.trace).keys() - {"abrupt_end"} == {"expired"}
    last = (
        "select count(*) from kernels join spans using (span_id) where attributes->>'step' = '39'"
    )
    assert rows(gpu.trace, last) == [(50,)]
    assert cli_here("verify", gpu.trace).returncode == 0


def test_a_quiet_block_keeps_only_its_last_moments(gpu):
    gpu.run(
        """
        from warpforge._journal import expiry
        from warpforge._store import ring_lead
        ring_lead._START_S = 100
        init()
        with warpforge.trace(TRACE, max_age="1s", max_size="32MB"), warpforge.span("run"):
            assert ring_lead.Lead(warpforge._journal.layout.TraceFolder(TRACE)).is_taken()
            launch("first")
            synchronize()
            trace, deadline = warpforge._journal.layout.TraceFolder(TRACE), time.monotonic() + 100
            written = trace.segments(0)[-1] + 2
            while written not in expiry.load(trace, 0):
                assert time.monotonic() < deadline
                time.sleep(0.05)
        """,
        launcher=False,
    )
    trace = TraceFolder(gpu.trace)
    assert expiry.has_gone(trace, 0, 0)
    assert rows(gpu.trace, "select name from kernels") == []
    assert rows(gpu.trace, "select name from devices") == [("Test Double",)]
    assert losses(gpu.trace).keys() == {"expired"}
