"""Opens this process's writer: the native collector, or else the plain one."""

import atexit
import sys

from warpforge._capture import gc_pauses, native
from warpforge._journal import stop_marker
from warpforge._journal.file_writer import FileWriter
from warpforge._journal.layout import TraceFolder
from warpforge._journal.writer import Writer


def open_writer(path: str, api: str, facts: bytes) -> Writer | None:
    """None if the disk would not have one, or the recording is over."""
    trace = TraceFolder(path)
    try:
        writer = native.NativeWriter(trace, native.collector())
    except native.NoCollector:
        try:
            if stop_marker.is_placed():
                return None
            plain = FileWriter(trace, "program", sys.orig_argv, facts)
        except OSError as error:
            trace.warn_of_disk(error)
            return None
        atexit.register(plain.note_exit)
        if sys.is_finalizing():  # Too late for atexit.
            plain.note_exit()
        if workers := sys.modules.get("multiprocessing.util"):  # Forked ones skip atexit.
            workers.Finalize(None, plain.note_exit, exitpriority=-1000)
        gc_pauses.watch(gc_pauses.python_callback(plain))
        return plain
    if not writer.start(all_calls=api == "all", facts=facts):
        return None
    gc_pauses.watch(writer.gc_callback)
    return writer
