"""Using WarpForge from tests as a user would."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import warpforge

ROOT = Path(__file__).parent.parent
WARPFORGE = [sys.executable, "-m", "warpforge"]


def execute(*command, env=None, timeout=120, **options):
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        errors="backslashreplace",
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        timeout=timeout,
        **options,
    )


def cli(*arguments, **options):
    return execute(*WARPFORGE, *arguments, **options)


def rows(trace, query):
    with warpforge.open(trace) as opened:
        return list(zip(*(column.to_pylist() for column in opened.sql(query).columns), strict=True))


def value(trace, query):
    [(only,)] = rows(trace, query)
    return only


def losses(trace):
    return dict(rows(trace, "select reason, sum(count)::bigint from losses group by 1"))


def need(present, what):
    """A user without the peer gets a skip. CI must have it."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")
