"""`warpforge run`."""

import contextlib
import enum
import os
import signal
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from warpforge import _machine
from warpforge._capture import launcher, on_amd, uploading
from warpforge._capture.services import Services
from warpforge._cli import arguments, service_options, upkeep_options
from warpforge._cli.arguments import Output, Overwrite
from warpforge._cli.terminal import command_line, counted, progress_bar, say
from warpforge._errors import WarpForgeError
from warpforge._journal import control, upkeep
from warpforge._journal.layout import TraceFolder

if TYPE_CHECKING:
    from warpforge._exporters.otlp.afterwards import ExportAfterwards
    from warpforge._exporters.otlp.live import LiveExport
    from warpforge._exporters.otlp.options import Options


class Api(enum.StrEnum):
    launches = "launches"
    all = "all"


def _about_salt(trace: TraceFolder, rows: dict[str, int], wanted: Services) -> Iterator[str]:
    from warpforge._store.trace import open as open_trace

    with open_trace(trace.path) as opened:
        names = set(opened.table("salt_refusals")["kernel_name"].to_pylist())
        reasons = set(opened.table("losses")["reason"].to_pylist())
    if not rows["salted_launches"] and not reasons & {"salt_refused", "salt_lost"}:
        matching = " that matches --kernels" if wanted.kernels else ""
        if _machine.recorded_vendor() == "amd":
            yield f"nothing was salted, as no kernel{matching} had marks from <warpforge/salt.h>"
        else:
            yield (
                f"nothing was salted, as no Triton kernel{matching} was seen: --salt needs Python "
                "3.9 or later, started without -I, -E or -S"
            )
    if names:
        query = command_line("query", trace.given, "select * from salt_refusals")
        yield f"{counted(len(names), 'kernel')} ran unchanged. For why: `{query}`"


def _how_much(trace: TraceFolder) -> str:
    """Why the counts are not those of the whole run."""
    kept, steered = upkeep.Upkeep.load(trace), control.read(trace)
    notes = [f"sampled at {100 * kept.sample:g}%"] if kept.sample else []
    if steered and steered.serial > 1:
        notes.append("paused or resumed as it ran")
    elif kept.starts_paused:
        notes.append("paused throughout")
    return f" ({', '.join(notes)})" if notes else ""


def _report(trace: TraceFolder, unfinished: str | None, wanted: Services, url: str | None) -> None:
    try:
        trace.check()
    except WarpForgeError:
        say(f"{trace.given} was deleted while the program ran, so nothing was recorded")
        return
    next_step = f"`{command_line('summary', trace.given)}`"
    if unfinished:
        say(f"{trace.given} has no tables yet ({unfinished}): {next_step} makes them")
        return
    from warpforge._store.projector import row_counts

    rows = row_counts(trace)
    recorded = [counted(rows["kernels"], "kernel"), counted(rows["spans"], "span")]
    if (wanted.pc_sampling and rows["pc_samples"]) or (wanted.salt and rows["salt"]):
        next_step = f"`{command_line('inspect', trace.given)}`"
    elif wanted.counters and rows["kernels"] and not rows["losses"]:
        next_step = f"`{command_line('roofline', trace.given)}`"
    if rows["losses"]:
        recorded.append(counted(rows["losses"], "loss", "losses"))
    if wanted.salt and rows["kernels"]:
        for line in _about_salt(trace, rows, wanted):
            say(line)
    hint = "Next:" if rows["kernels"] else "For why there are no kernels:"
    where = f"{trace.given} and {url}" if url else trace.given
    say(f"recorded {', '.join(recorded)}{_how_much(trace)} in {where}. {hint} {next_step}")
    if not rows["kernels"] and _machine.amd_gpus() and _machine.recorded_vendor() == "nvidia":
        say(f"that was for NVIDIA's GPUs: to record AMD's, set {_machine.VENDOR_VARIABLE}=amd")


def _export(
    options: "Options", progress: Callable[[int, int], None], *, is_live: bool
) -> "LiveExport | ExportAfterwards":
    from warpforge._exporters.otlp.afterwards import ExportAfterwards
    from warpforge._exporters.otlp.live import LiveExport

    return LiveExport(options, in_program=False) if is_live else ExportAfterwards(options, progress)


def run(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="CMD", help="The program and its arguments.")
    ] = None,
    output: Output = None,
    overwrite: Overwrite = False,
    api: Annotated[
        Api,
        typer.Option(help="Calls to record: launches, copies, waits and allocations, or all."),
    ] = Api.launches,
    torch: Annotated[
        bool,
        typer.Option(
            "--torch", help="Tie PyTorch's kernels to operators, shapes, modules and source lines."
        ),
    ] = False,
    counters: service_options.Counters = None,
    salt: service_options.Salt = None,
    kernels: service_options.Kernels = None,
    launches: service_options.Launches = None,
    collectives: service_options.Collectives = False,
    force_replay: service_options.ForceReplay = False,
    pc_sampling: service_options.PcSampling = False,
    pc_interval: service_options.PcInterval = None,
    device_counters: service_options.DeviceCounters = False,
    device_interval: service_options.DeviceInterval = None,
    no_monitor: service_options.NoMonitor = False,
    monitor_interval: service_options.MonitorInterval = None,
    otlp: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Export as it runs, to a collector's base URL; `env` takes that from OTEL_*.",
        ),
    ] = None,
    protocol: arguments.OtlpProtocol = None,
    detail: arguments.OtlpDetail = None,
    span_budget: arguments.SpanBudget = None,
    sample: upkeep_options.Sample = None,
    sample_window: upkeep_options.SampleWindow = None,
    paused: upkeep_options.Paused = False,
    max_size: upkeep_options.MaxSize = None,
    max_age: upkeep_options.MaxAge = None,
    slow_span: upkeep_options.SlowSpan = None,
    only_slow: upkeep_options.OnlySlow = False,
    upload: upkeep_options.Upload = None,
) -> int:
    """Record a program and its child processes.

    Standard input and output are the program's, signals are passed on, and so is its status.
    On AMD, it runs under rocprofv3. With GPUs of both vendors, WARPFORGE_VENDOR=amd chooses that.
    """
    wanted = service_options.services_of(
        counters=counters,
        salt=salt,
        kernels=kernels,
        launches=launches,
        collectives=collectives,
        force_replay=force_replay,
        pc_sampling=pc_sampling,
        pc_interval_cycles=pc_interval,
        device_counters=device_counters,
        device_interval_s=device_interval,
        monitor=False if no_monitor else None,
        monitor_interval_s=monitor_interval,
    )
    kept = upkeep.from_options(
        sample=sample,
        sample_window=sample_window,
        paused=paused,
        max_size=max_size,
        max_age=max_age,
        slow_span=slow_span,
        only_slow=only_slow,
        upload=upload,
        as_flags=True,
    )
    uploading.check(kept)
    uploader = uploading.LiveUpload()
    export = options = recorder = None
    if otlp is not None:
        options = arguments.otlp_options(
            None if otlp == "env" else otlp, protocol, detail, span_budget
        )
    elif protocol or detail or span_budget is not None:
        raise WarpForgeError("--protocol, --detail and --span-budget need --otlp URL")
    elif only_slow:
        raise WarpForgeError("--only-slow needs --otlp URL")
    if command and _machine.recorded_vendor() == "amd":
        on_amd.refuse_steering(kept)
        from warpforge._profilers.recording.recorder import Rocprofv3Recorder

        recorder = Rocprofv3Recorder(api.value, wanted, torch=torch)
    with progress_bar("Finishing the tables") as progress:
        if options and options.destinations():
            export = _export(options, progress, is_live=not recorder)
        outcome = launcher.run(
            command or [],
            output,
            overwrite=overwrite,
            api=api.value,
            wanted=wanted,
            progress=progress,
            companion=export,
            torch=torch,
            recorder=recorder,
            upkeep=kept,
            started=uploader.start,
        )
    for line in [*(recorder.lines if recorder else ()), *(export.lines if export else ())]:
        say(line)
    try:
        if outcome.unfinished == "interrupted":
            uploader.abandon()
        elif problem := uploader.finish():
            say(problem)
    except KeyboardInterrupt:
        say("the upload was not waited for: `warpforge upload` finishes it")
    if outcome.trace and not outcome.is_guest:
        with contextlib.suppress(OSError):
            _report(outcome.trace, outcome.unfinished, wanted, uploader.url)
    # A shell stops a loop at Ctrl-C only if its command dies of that signal.
    if outcome.code == -signal.SIGINT and any(map(os.isatty, range(3))):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return 128 - outcome.code if outcome.code < 0 else outcome.code
