"""`warpforge demo`."""

import os
import tempfile
from typing import TYPE_CHECKING

from warpforge._capture.destination import default_folder
from warpforge._capture.spans import span
from warpforge._cli.arguments import Output, Overwrite, open_trace
from warpforge._cli.terminal import command_line, console, plain, say
from warpforge._errors import WarpForgeError
from warpforge._resources import resource

if TYPE_CHECKING:
    from warpforge._backends.interface import Backend

_SAMPLE = resource("examples", "h100-training")
_BATCH, _WIDTH = 256, 512


def _ready_backend() -> "Backend":
    """The best one that works, with its kernels compiled, so that the trace shows only the work."""
    import numpy as np

    from warpforge._backends.choices import Salt
    from warpforge._backends.registry import backend

    device = backend(salt=Salt.TIMING)
    try:
        batch = np.zeros((_BATCH, _WIDTH), np.float32)
        device.add(batch, device.matmul(batch, np.zeros((_WIDTH, _WIDTH), np.float32)))
        device.synchronize()
    except WarpForgeError as error:
        say(f"using the CPU, as the {device.name} backend fails: {error}")
        return backend("cpu")
    return device


def _forward_passes(device: "Backend") -> None:
    import numpy as np

    random = np.random.default_rng(0)
    with span("load weights"):
        drawn = random.standard_normal((4, _WIDTH, _WIDTH), np.float32) / 32
        weights = [device.array(weight) for weight in drawn]
    for step in range(20):
        with span("step", step=step):
            with span("load batch"):
                activations = device.array(random.standard_normal((_BATCH, _WIDTH), np.float32))
            for index, weight in enumerate(weights):
                with span("layer", index=index):
                    activations = device.add(activations, device.matmul(activations, weight))


def demo(output: Output = None, overwrite: Overwrite = False) -> None:
    """Record a small workload and summarise it.

    Also summarises a real training run from an H100, which is shipped with WarpForge.
    """
    from warpforge._analysis.summary import summarise
    from warpforge._capture.recording import Recording
    from warpforge._cli.summary_view import summary_view

    given = output or default_folder()
    if not output and not os.path.isdir(given):  # The working directory cannot be written.
        given = tempfile.mkdtemp(prefix="warpforge-demo-")
    device = _ready_backend()
    where = "CPU" if device.name == "cpu" else device.device_name
    with Recording(given, overwrite, "launches", "pass --overwrite") as recording:
        _forward_passes(device)
    out = console()
    for heading, path, title in (
        (f"Recorded just now, on this machine's {where}", str(recording.path), given),
        ("A recording from an NVIDIA H100, shipped with WarpForge", _SAMPLE, "h100-training"),
    ):
        with open_trace(path) as trace:
            found = summarise(trace)
        out.print(
            plain(f" {heading} ", "reverse"), summary_view(found, title, rows=6), "", sep="\n"
        )
    for step in (
        f'Query the H100 run:  {command_line("query", _SAMPLE)} "from span_totals"',
        f"See its timeline:    {command_line('view', _SAMPLE)}",
        "Record your own:     warpforge run -o runs/a -- python train.py",
    ):
        out.print(plain(step), soft_wrap=True)
