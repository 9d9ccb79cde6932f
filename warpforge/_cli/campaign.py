"""`warpforge campaign`."""

from typing import Annotated

import typer

from warpforge._cli.arguments import local_folder
from warpforge._cli.compare import AsJson, show
from warpforge._cli.terminal import say


def campaign(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The campaign's TOML file.")],
    output: Annotated[
        str,
        typer.Option(
            "-o", "--output", metavar="DIR", callback=local_folder, help="The folder for the runs."
        ),
    ],
    platform: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="nvidia, amd, intel or cpu; by default, the GPU's."),
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Run this machine's share of a study, and judge it as `compare DIR` does.

    Given a folder that it has begun, it makes the runs that are still missing.
    """
    from warpforge._campaign.running import run

    try:
        comparison = run(file, output, platform, say)
    except KeyboardInterrupt:
        say(f"interrupted: the runs that ended are in {output}, and the same command goes on")
        raise
    return show(comparison, as_json=as_json)
