"""Blocks of `trace(torch=True)`, some of them with a self-test made to fail."""

import json
import os
import sys
import threading
import time
from unittest import mock

import gpu_double as gpu
import torch_double

import warpforge
from warpforge._capture.pytorch import frame_layout, torch_layout

before = dict(os.environ), list(sys.meta_path)


def step(name):
    import torch

    torch_double.install()
    with warpforge.span(name), torch_double.acting(launch="addmm mm"):
        torch.nn.Linear(2, 3)(torch.ones(1, 2)).sum().backward()


def step_in_block(name):
    with warpforge.trace(torch=True):
        step(name)


gpu.init()
step_in_block("imports torch")
step("between")

import torch  # noqa: E402

with torch.inference_mode(), torch.device("meta"), warpforge.trace(torch=True):
    torch_double.install()
    with warpforge.span("modes"), torch_double.acting(launch="neg"):
        torch.ones(7).neg()

with warpforge.trace(torch=True) as recording, torch_double.acting(launch="addmm mm"):
    torch_double.install()
    recording.pause()
    loss = torch.nn.Linear(2, 3)(torch.ones(1, 2)).sum()
    recording.resume()
    with warpforge.span("paused forward"):
        loss.backward()

with mock.patch.dict(frame_layout._KNOWN, {sys.version_info[:2]: (56, -1, 8, 0, 56, 70, 72)}):
    step_in_block("no frames")
with mock.patch.object(torch_layout, "_INLINE_WORDS", 12):
    step_in_block("no inputs")
with mock.patch.object(torch_layout._SelfTest, "_find_node", side_effect=LookupError):
    step_in_block("no nodes")
with mock.patch.object(torch_layout, "_USER", 6):
    step_in_block("no callbacks")


print(
    json.dumps(
        {
            "restored": all(
                os.environ.get(name) == before[0].get(name)
                for name in ("PYTHONPATH", "WARPFORGE_TORCH")
            ),
            "finders": sys.meta_path == before[1],
        }
    )
)


def never_ends():
    while True:
        library = torch_double.installed("def new(launch): launch(b'late', 100, 7)")
        library["new"](gpu.cuda.double_launch)
        asked.set()


def never_ends_with_the_gil(tensor):
    """Indexing keeps the GIL. Freeing its result would not."""
    while True:
        views.append(eval(compile("tensor[0]", "new.py", "eval")))
        indexed.set()


class SlowToFree:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)


# Python ends while threads are asking it for descriptions, and takes its time.
asked, indexed, views = threading.Event(), threading.Event(), []
sys.modules["slow"] = SlowToFree()
warpforge.trace(torch=True).__enter__()
threading.Thread(target=never_ends, daemon=True).start()
threading.Thread(
    target=never_ends_with_the_gil, args=(torch.ones(2, requires_grad=True),), daemon=True
).start()
asked.wait()
indexed.wait()
