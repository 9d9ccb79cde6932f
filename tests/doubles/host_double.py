"""Makes this process look like one on another host, whose locks nobody here can see."""

import contextlib
from unittest import mock

from warpforge._journal import host, locks


@contextlib.contextmanager
def on_host(name):
    """Locks that are taken inside the block lock nothing, as with Lustre's `localflock`."""
    with (
        mock.patch.object(host, "boot_id", return_value=f"boot-of-{name}"),
        mock.patch.object(host, "host_name", return_value=name),
        mock.patch.object(locks, "_lock"),
    ):
        yield
