"""`warpforge demo`."""

import os
import tempfile

from warpforge._capture.destination import default_folder
from warpforge._capture.spans import span
from warpforge._cli.arguments import Output, Overwrite, open_trace
from warpforge._cli.terminal import command_line, console, plain
from warpforge._resources import resource

_SAMPLE = resource("examples", "h100-training")


def _forward_passes() -> None:
    import numpy as np

    from warpforge._backends.registry import backend

    device, random = backend(), np.random.default_rng(0)
    weights = [random.standard_normal((512, 512), np.float32) / 32 for _ in range(4)]
    for step in range(20):
        with span("step", step=step):
            with span("load batch"):
                activations = random.standard_normal((256, 512), np.float32)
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
    with Recording(given, overwrite, "launches", "pass --overwrite") as recording:
        _forward_passes()
    out = console()
    for heading, path, title in (
        ("Recorded just now, on this machine's CPU", str(recording.path), given),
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
