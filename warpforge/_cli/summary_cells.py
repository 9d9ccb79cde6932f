"""The lines and tables that a summary is made of."""

from collections.abc import Sequence
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from warpforge._cli.terminal import plain

Row = dict[str, Any]
MOST_LINES = 4  # Of devices, or of any kind of trouble.


def line(*parts: Text | str) -> Text:
    text = Text.assemble(*(plain(part) if isinstance(part, str) else part for part in parts))
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def table(headers: Sequence[str], rows: Sequence[Sequence[str]], footer: str = "") -> Group:
    grid = Table(box=None, pad_edge=False, header_style="bold cyan", expand=True)
    grid.add_column(plain(headers[0]), no_wrap=True, overflow="ellipsis", ratio=1)
    for column, header in enumerate(headers[1:], 1):
        width = max([9, *(len(row[column]) for row in rows)])
        grid.add_column(header, justify="right", no_wrap=True, width=width)
    for row in rows:
        grid.add_row(*map(plain, row))
    return Group("", grid, *([line(plain(footer, "dim"))] if footer else []))


def span_name(span: Row) -> str:
    return f"{span['name'] or '(no name)'}" + f" ({span['open_spans']} open)" * bool(
        span["open_spans"]
    )
