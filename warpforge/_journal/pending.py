"""Has backends write what they still hold, before a recording or the process ends."""

import atexit
import os
import sys
from collections.abc import Callable

from warpforge._journal import current

_EXIT_PATIENCE_S = 3.0
_hooks: list[Callable[[float], None]] = []


def before_ending(hook: Callable[[float], None]) -> None:
    """Call `hook` at the end of each `trace()` block and at exit, while the journal is open.

    It is given the seconds for which it may wait for the device. A forked child inherits no hooks.
    """
    if not _hooks:
        atexit.unregister(flush)
        atexit.register(flush, _EXIT_PATIENCE_S)
        if workers := sys.modules.get("multiprocessing.util"):  # Forked ones skip atexit.
            workers.Finalize(None, flush, (_EXIT_PATIENCE_S,), exitpriority=0)
    if hook not in _hooks:
        _hooks.append(hook)


def flush(patience_s: float) -> None:
    """A hook that fails is a loss, and never the program's problem."""
    for hook in _hooks.copy():
        try:
            hook(patience_s)
        except Exception as error:
            if writer := current.writer():
                writer.lose("salt_lost", f"a backend could not write what it held: {error}")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_hooks.clear)
