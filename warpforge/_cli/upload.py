"""`warpforge upload`."""

from typing import Annotated

import typer

from warpforge._cli.arguments import TraceFolderPath
from warpforge._cli.terminal import command_line, counted, printable, progress_bar, say, size
from warpforge._errors import WarpForgeError
from warpforge._journal.layout import TraceFolder
from warpforge._store.bucket import checked_url, is_url


def upload(
    trace: TraceFolderPath,
    url: Annotated[
        str | None,
        typer.Argument(metavar="URL", help="s3://BUCKET/PATH; by default, the recording's own."),
    ] = None,
    patience: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long to wait out an outage.")
    ] = 15,
    afresh: Annotated[
        bool, typer.Option("--afresh", help="Send everything again, as after damage there.")
    ] = False,
) -> int:
    """Copy a trace to object storage, or finish the upload of a recording.

    It sends only what is missing. It exits with 1 if any of that has not arrived, or has expired
    first. Keys, the region and the server come from the AWS_* variables.
    """
    from warpforge._store.upload import upload_once
    from warpforge._store.upload_claim import stored_url

    if is_url(trace):
        raise WarpForgeError(
            "the folder comes first, as in `warpforge upload runs/a s3://bucket/a`"
        )
    folder = TraceFolder(trace)
    folder.check()
    url = stored_url(folder) if url is None else checked_url(url)
    if url is None:
        example = command_line("upload", trace, "s3://BUCKET/PATH")
        raise WarpForgeError(
            f"{trace} was not recorded by you, into this folder, with --upload: "
            f"say where it goes, as in `{example}`"
        )
    again = f"`{command_line('upload', trace, url, *['--afresh'] * afresh)}`"
    try:
        with progress_bar("Uploading") as progress:
            sent = upload_once(folder, url, patience_s=patience, afresh=afresh, progress=progress)
    except KeyboardInterrupt:
        say(f"interrupted: {again} goes on from there")
        raise
    amount = f"{counted(sent.objects, 'segment or part', 'segments and parts')}"
    amount += f", {size(sent.size_bytes)}"
    if sent.shortfall:
        advice = "" if sent.is_refused else f". {again} finishes it"
        after = f" after {amount}" if sent.objects else ""
        say(f"the upload is unfinished{after}: {sent.shortfall}{advice}")
        return 1
    print(
        printable(
            f"Sent {amount}, to {sent.url}." if sent.objects else f"{sent.url} is up to date."
        )
    )
    if sent.has_gaps:
        say(f"part of the trace expired before it could be sent: see `losses` in {sent.url}")
    say(f"Next: `{command_line('summary', sent.url)}`")
    return 1 if sent.has_gaps else 0
