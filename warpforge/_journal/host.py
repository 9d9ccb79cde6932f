"""The clock, and the facts about this process that a journal keeps."""

import functools
import os
import sys
import time
from builtins import open  # noqa: UP029 - at shutdown, the built-in name is gone
from collections.abc import Callable, Iterable

from warpforge._schema.events import KEPT_VARIABLES

now: Callable[[], int] = time.monotonic_ns
if sys.platform == "linux":
    now = functools.partial(time.clock_gettime_ns, time.CLOCK_BOOTTIME)


def host_name() -> str:
    if sys.platform == "win32":
        return os.environ.get("COMPUTERNAME", "")
    return os.uname().nodename


@functools.cache
def boot_id() -> str:
    """Processes that give the same answer share a clock."""
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return file.read(36).decode()
    except OSError:
        return host_name()


def zero_terminated(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def kept_variables() -> bytes:
    """The rank and CI variables. The rest of the environment is never stored."""
    names = (name for name in KEPT_VARIABLES if name in os.environ)
    return zero_terminated(f"{name}={os.environ[name]}" for name in names)


def git_facts() -> bytes:
    """The commit and branch of the working directory, if it is in a repository."""
    import subprocess

    try:
        lines = subprocess.run(
            ["git", "rev-parse", "HEAD", "--abbrev-ref", "HEAD"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=2,
            check=True,
        ).stdout.splitlines()
        commit, branch = lines
    except (OSError, ValueError, subprocess.SubprocessError):
        return b""
    return b"git_commit=%s\0" % commit + (b"" if branch == b"HEAD" else b"git_branch=%s\0" % branch)
