"""Finding a peer's program, running it on loopback, and ending it."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
import weakref
from pathlib import Path

from tests.driving import ROOT, need

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(pattern):
    found = sorted((ROOT / ".peers").glob(pattern))
    need(found, f"{Path(pattern).name}, from `make peers`")
    return found[0]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def listening(*ports):
    try:
        for port in ports:
            socket.create_connection(("127.0.0.1", port), timeout=5).close()
    except OSError:
        return False
    return True


def eventually(look, timeout_s=60):
    """The first true result of `look()`, or its last one."""
    deadline = time.monotonic() + timeout_s
    while not (found := look()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return found


def fetch(url, data=None, content_type="application/json"):
    request = urllib.request.Request(url, data, {"content-type": content_type})
    with _DIRECT.open(request, timeout=120) as response:
        return json.loads(response.read() or "null")


def environment(folder, **variables):
    """None of the user's: their own settings could send a peer's data elsewhere."""
    return {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8", **variables}


def tethered(command, **options):
    """`Popen` in a session of its own, whose group is killed when this process ends in any way."""
    theirs, ours = os.pipe()
    script = f'(read -u {theirs}; kill -KILL 0) &>/dev/null & exec "$@" {theirs}<&-'
    command = ["bash", "-c", script, "tethered", *map(str, command)]
    process = subprocess.Popen(command, pass_fds=[theirs], start_new_session=True, **options)
    os.close(theirs)
    weakref.finalize(process, os.close, ours)
    return process


@contextlib.contextmanager
def running(command, ports, **variables):
    """In a scratch folder and a process group of its own. Enters once the ports are open."""
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w") as log:
        process = tethered(
            command,
            cwd=folder,
            env=environment(folder, **variables),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            eventually(lambda: process.poll() is not None or listening(*ports), 180)
            assert listening(*ports), Path(log.name).read_text()
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
