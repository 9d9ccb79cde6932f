"""The Collector's own OTLP receiver, inside otel-tui. What it got is read off the screen."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile

from tests.driving import need
from tests.peers.processes import environment, eventually, free_ports, listening, program

_COLUMNS, _ROWS = 200, 60


class Collector:
    def __init__(self, folder, grpc_port, http_port):
        self._folder = folder
        self.urls = {
            "grpc": f"http://127.0.0.1:{grpc_port}",
            "http/protobuf": f"http://127.0.0.1:{http_port}",
        }

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", os.devnull, "-S", f"{self._folder}/tmux", *arguments]
        return subprocess.check_output(
            list(map(str, command)), env=environment(self._folder), text=True, timeout=30
        )

    def look(self, pattern, *keys):
        """Presses the keys, and waits for the pattern. Gives the match, on the whole screen."""
        for key in keys:
            self.tmux("send-keys", key)
        found = eventually(lambda: re.search(pattern, self.tmux("capture-pane", "-p"), re.DOTALL))
        assert found, f"no {pattern!r} in\n{self.tmux('capture-pane', '-p')}"
        return found

    def find_traces(self, span_counts):
        """Visits each row of the list of traces, until every trace id has shown its count."""
        unseen = dict(span_counts)
        # The first row comes last: its details are not drawn again while it stays selected.
        for key in ["Down"] * (len(unseen) - 1) + ["Home"]:
            choices = [rf"\({each}\).*?span count: {count}\b" for each, count in unseen.items()]
            del unseen[self.look("|".join(choices), key)[0][1:33]]


@contextlib.contextmanager
def collector(token=""):
    """With a token, it demands `Authorization: Bearer TOKEN`."""
    need(shutil.which("tmux"), "tmux")
    viewer = program("conda/bin/otel-tui")
    ports = grpc, http = free_ports(2)
    with tempfile.TemporaryDirectory() as folder:
        peer = Collector(folder, *ports)
        pid = peer.tmux(
            *("new-session", "-d", "-P", "-F", "#{pane_pid}", "-x", _COLUMNS, "-y", _ROWS),
            *("env", f"AUTH_TOKEN={token}", viewer, "--host=127.0.0.1", f"--grpc={grpc}"),
            *(f"--http={http}", "--disable-internal-metrics"),
        )
        try:
            assert eventually(lambda: listening(*ports))
            peer.look("Service Name")
            yield peer
        finally:
            # It would outlive tmux. tmux ends by itself, with its only window.
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
