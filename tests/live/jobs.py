"""Made-up ranks that are still running, on a clock that the test turns."""

import json
import os
from unittest import mock

from tests.driving import cli_here
from tests.synthetic import gpu_kernel
from warpforge._analysis.live.scene import Scene
from warpforge._journal import host
from warpforge._journal.file_writer import FileWriter
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._store.projector import Projector

MS, SECOND = 10**6, 10**9


class Rank:
    def __init__(self, job, rank, *, observed=True):
        self._job, self._calls, self._windows, self.spans = job, 0, 0, [0]
        with mock.patch.dict(os.environ, {"RANK": str(rank)}):
            self.writer = FileWriter(job.trace, "program", ["train.py"], b"")
        if observed:
            self.open_window()

    def open_window(self):
        self._windows += 1
        self.writer.emit("window_begin", 0, window=self._windows, time=self._job.time)

    def close_window(self):
        self.writer.emit("window_end", window=self._windows, time=self._job.time)
        del self.writer._standing["window_begin", 0]

    def steer(self, **fields):
        self.writer.emit("steering", 0, time=self._job.time, **fields)

    def enter(self, name, **attributes):
        text = json.dumps(attributes).encode()
        self.spans.append(self.writer.span_begin(self.spans[-1], name.encode(), text, None))

    def leave(self):
        self.writer.span_end(self.spans.pop(), self.spans[-1], None)

    def call(self, name, *, returns=True, kernel_name=None, category="wait", **end):
        self._calls += 1
        ids = {"call": self._calls, "time": self._job.time}
        fields = {"name": name, "kernel_name": kernel_name, "category": category}
        self.writer.emit("call_begin", correlation=self._calls, **ids, **fields)
        if returns:
            self.writer.emit("call_end", **ids, **end)
        return self._calls

    def launch(self, name, **end):
        return self.call("cuLaunchKernel", kernel_name=name, category="launch", **end)

    def run(self, name, duration_ns=MS):
        """A kernel that has just ended."""
        now = self._job.time
        gpu_kernel(self.writer, name, now - duration_ns, now, correlation=self.launch(name))


class Job:
    def __init__(self, path):
        self.path, self.trace, self.time, self.ranks = path, TraceFolder(path), 1000 * SECOND, []
        self.trace.create(overwrite=False, overwrite_hint="")
        Upkeep().save(self.trace)

    def rank(self, number=None, **options):
        self.ranks.append(Rank(self, len(self.ranks) if number is None else number, **options))
        return self.ranks[-1]

    def rank_elsewhere(self):
        with (
            mock.patch.object(host, "boot_id", return_value="another-boot"),
            mock.patch.object(host, "host_name", return_value="far"),
        ):
            return self.rank()

    def wait(self, seconds, step_s=31):
        """With signs of life. Each step is long enough to start a segment."""
        end = self.time + round(seconds * SECOND)
        while self.time < end:
            self.time = min(self.time + round(step_s * SECOND), end)
            for rank in self.ranks:
                rank.writer.tend()

    def project(self):
        with Projector(self.trace) as projector:
            projector.step(tail=True)

    def scene(self):
        return Scene(self.trace, 5)

    def picture(self, scene=None):
        scene = scene or self.scene()
        list(scene.polling())
        return scene.picture()

    def only(self, scene=None):
        [row] = self.picture(scene)["processes"]
        return row

    def text(self):
        result = cli_here("top", self.path)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout
