"""What a live OTLP export adds to the launch storm, over recording alone.

    python benchmarks/live_export.py [--rounds 9]

The settings take turns in one process, in an order that rotates. Each storm is a span.
"""

import argparse
import os
import statistics
import tempfile
import time

import torch
from counting_receiver import receiver
from workloads import seconds, storm

import warpforge

SETTINGS = {"Recording alone": None, "The same again": None, "Live": "2000", "Live, all": "all"}
START_UP_S, STORMS = 1.5, 31


def measure(url: str, rounds: int) -> dict[str, list[float]]:
    work = warpforge.span("storm")(storm())
    times: dict[str, list[float]] = {name: [] for name in SETTINGS}
    for number in range(rounds):
        turn = number % len(SETTINGS)
        for name in [*SETTINGS][turn:] + [*SETTINGS][:turn]:
            os.environ["WARPFORGE_SPAN_BUDGET"] = SETTINGS[name] or ""
            with (
                tempfile.TemporaryDirectory() as folder,
                warpforge.trace(folder, otlp=SETTINGS[name] and url),
            ):
                time.sleep(START_UP_S)  # So that the export is at work while the storm is timed.
                times[name].append(seconds(work, STORMS))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    with receiver() as (url, count):
        times = measure(url, parser.parse_args().rounds)
    print(f"{torch.cuda.get_device_name()}; {count.value:,} spans received")
    for name, series in times.items():
        ratios = [ours / base for ours, base in zip(series, times["Recording alone"], strict=True)]
        spread = f"{statistics.median(ratios):.3f} ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"{name}: {statistics.median(series) * 1e3:.1f} ms a storm; {spread} of the first")


if __name__ == "__main__":
    main()
