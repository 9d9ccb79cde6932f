"""`warpforge doctor`."""

from rich.table import Table

from warpforge._cli.terminal import console, plain


def doctor() -> None:
    """Say what works on this machine, and how to mend the rest."""
    from warpforge._capture.checkup import checks

    table = Table(box=None, show_header=False, pad_edge=False)
    for overflow in ("ellipsis", "ellipsis", "fold"):
        table.add_column(no_wrap=overflow != "fold", overflow=overflow)
    for check in checks():
        mark = plain("ok", "green") if check.works else plain("no", "yellow")
        table.add_row(mark, plain(check.subject, "bold"), plain(check.finding))
    console().print(table)
