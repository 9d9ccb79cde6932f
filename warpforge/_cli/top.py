"""`warpforge top`."""

import json
import sys
import time
from typing import Annotated

import typer

from warpforge._cli.steer import live_folder
from warpforge._cli.terminal import console, progress_bar
from warpforge._journal import upkeep


def top(
    trace: Annotated[
        str | None,
        typer.Argument(
            metavar="[TRACE]", help="A trace's folder; by default, the newest live one in runs/."
        ),
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Print one frame, uncut.")] = False,
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Print one frame as JSON; with --interval, a line for each."),
    ] = False,
    interval: Annotated[
        str | None, typer.Option(metavar="TIME", help="The time between frames; 1s.")
    ] = None,
    stalled_after: Annotated[
        str, typer.Option(metavar="TIME", help="How long a rank may make no progress.")
    ] = "5s",
) -> None:
    """Watch a running recording. For a hung job, see where each rank is stuck.

    It only reads. Press q to leave. With no terminal, it prints one frame.
    """
    interval_s = 1.0 if interval is None else upkeep.seconds("--interval", interval, 0.1)
    stall_s = upkeep.seconds("--stalled-after", stalled_after, 0.1)

    from warpforge._analysis.live.scene import Scene, newest_live
    from warpforge._cli import top_screen
    from warpforge._cli.top_view import frame

    scene = Scene(newest_live() if trace is None else live_folder(trace), stall_s)
    with progress_bar("Reading each process's journal") as progress:
        for done, total in scene.polling():
            progress(done, total)
    picture = scene.picture()
    if as_json and interval is not None and not once:
        print(json.dumps(picture), flush=True)
        while picture["is_live"]:
            time.sleep(interval_s)
            list(scene.polling())
            print(json.dumps(picture := scene.picture()), flush=True)
        return
    if as_json:
        print(json.dumps(picture, indent=2))
        return
    out, height = console(), None
    if picture["is_live"] and not once and sys.stdout.isatty() and top_screen.can_show(out):
        if (last := top_screen.show(out, scene, picture, interval_s)) is None:
            return
        picture, height = last, out.height - 1
    for line in frame(picture, out.width, height):
        out.print(line, soft_wrap=True)
