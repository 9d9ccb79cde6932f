"""The list of commands, and the one place where an error becomes a message and a status."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated, NoReturn

import typer

import warpforge
from warpforge._cli import (
    campaign,
    check,
    compare,
    counters,
    demo,
    diff,
    doctor,
    dump,
    export,
    importing,
    inspect,
    kernel,
    merge,
    profile,
    query,
    repair,
    report,
    roofline,
    run,
    selftest,
    steer,
    summary,
    top,
    upload,
    view,
)
from warpforge._cli.terminal import say
from warpforge._errors import WarpForgeError

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(summary.summary)
app.command()(report.report)
app.command()(inspect.inspect)
app.command()(roofline.roofline)
app.command()(query.query)
app.command()(export.export)
app.command()(view.view)
app.command("import")(importing.import_files)
app.command(context_settings={"allow_interspersed_args": False})(profile.profile)
app.command()(counters.counters)
app.command()(diff.diff)
app.command(cls=compare.Command)(check.check)
app.command(cls=compare.Command)(compare.compare)
app.command()(campaign.campaign)
app.command()(top.top)
app.command()(dump.dump)
app.command()(steer.pause)
app.command()(steer.resume)
app.command()(merge.merge)
app.command()(upload.upload)
app.command()(repair.verify)
app.command()(repair.rebuild)
app.add_typer(kernel.app, name="kernel")
app.command()(doctor.doctor)
app.command()(selftest.selftest)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A flight recorder for GPU programs. Start with `warpforge demo`."""
    if version:
        print(f"warpforge {warpforge.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        raise WarpForgeError("no command was given: try `warpforge demo`, or `warpforge --help`")


def _fill_closed_streams() -> None:
    """Else the first file that we opened would become one of them."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 - it is for the process's life


def main() -> NoReturn:
    # Collecting while Arrow and DuckDB are imported, and again at exit, is a fifth of a query.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    _fill_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Not `app()`, which would exit with 1, our "a check failed", on a closed pipe.
        command = typer.main.get_command(app)
        with command.make_context("warpforge", sys.argv[1:]) as context:
            status = command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as request:
        status = request.exit_code
    except BrokenPipeError:  # As in `warpforge query … | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except KeyboardInterrupt:
        status = 130
    except (WarpForgeError, OSError) as error:
        say(str(error))
        status = 2
    except Exception as error:
        # Typer's usage errors have no public base class that all of its versions share.
        if not hasattr(error, "format_message"):
            raise
        say(f"{' '.join(error.format_message().split())} (see `warpforge --help`)")
        status = 2
    sys.exit(status)
