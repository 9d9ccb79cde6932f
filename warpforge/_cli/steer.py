"""`warpforge pause` and `resume`."""

from typing import Annotated

import typer

from warpforge._cli.terminal import counted, say
from warpforge._errors import WarpForgeError
from warpforge._journal import steering, upkeep
from warpforge._journal.layout import TraceFolder
from warpforge._store.bucket import is_url

_MOST_NAMED = 8

LiveTrace = Annotated[str, typer.Argument(metavar="TRACE", help="A live recording's folder.")]
Wait = Annotated[
    str, typer.Option(metavar="TIME", help="How long to wait for the processes to follow.")
]


def live_folder(path: str) -> TraceFolder:
    if is_url(path):
        raise WarpForgeError(
            "a URL names an uploaded copy: give the folder that is being recorded into, or use "
            "`warpforge summary URL` for what has arrived"
        )
    return TraceFolder(path)


def _processes(count: int) -> str:
    return counted(count, "process", "processes")


def _steer(path: str, wait: str, *, paused: bool) -> None:
    trace, wait_s = live_folder(path), upkeep.seconds("--wait", wait, least_s=0)
    outcome = steering.steer(trace, paused=paused, wait_s=wait_s)
    word, opposite = ("paused", "resumed") if paused else ("resumed", "paused")
    if outcome.is_overruled:
        say(f"another command has {opposite} {path} meanwhile")
        raise typer.Exit(1)
    if outcome.late:
        from warpforge._analysis.live.watch import who

        names = [who(trace, slot) for slot in outcome.late[:_MOST_NAMED]]
        others = len(outcome.late) - len(names)
        say(
            f"{len(outcome.late):,} of {_processes(len(outcome.late) + len(outcome.done))} had not "
            f"{word} after {wait_s:g} s: {', '.join(names)}"
            + (f" and {others:,} more" if others else "")
            + "; the order stands, and `warpforge top` shows what they are doing"
        )
        raise typer.Exit(1)
    head = f"{word} {path}"
    if not outcome.has_changed:
        head = f"{path} was paused already" if paused else f"{path} was not paused"
    count = _processes(len(outcome.done))
    if not outcome.done:
        say(f"{head}: no GPU is being observed yet, and this will hold when one is")
    elif paused:
        say(f"{head}: the GPU work of {count} is not recorded; spans and logs still are")
    else:
        how = "sampled" if outcome.is_sampled else "recorded"
        say(f"{head}: the GPU work of {count} is {how}, unless the program has paused itself")


def pause(trace: LiveTrace, wait: Wait = "10s") -> None:
    """Stop recording a live run's GPU work. Spans and logs go on.

    Only the trace's owner may. The status is 1 if a process has not followed in time.
    """
    _steer(trace, wait, paused=True)


def resume(trace: LiveTrace, wait: Wait = "10s") -> None:
    """Record a live run's GPU work again, after `pause` or `run --paused`.

    Only the trace's owner may. The status is 1 if a process has not followed in time.
    """
    _steer(trace, wait, paused=False)
