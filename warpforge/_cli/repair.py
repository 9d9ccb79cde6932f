"""`warpforge verify` and `warpforge rebuild`."""

from warpforge._cli.arguments import TraceFolderPath, TracePath
from warpforge._cli.terminal import command_line, counted, printable, progress_bar, say
from warpforge._errors import WarpForgeError
from warpforge._journal.layout import TraceFolder
from warpforge._store.bucket import checked_url, is_url


def verify(trace: TracePath) -> int:
    """Check every frame of the journal and every Parquet file. Exits with 1 if any is damaged."""
    from warpforge._store import verify as checker
    from warpforge._store.mirror import downloaded

    with progress_bar("Verifying") as progress, downloaded(trace, progress) as folder:
        verdict = checker.verify(folder, progress)
    damage = verdict.journal_damage + verdict.table_damage
    checked = f"{counted(verdict.segments, 'segment')} and {counted(verdict.files, 'Parquet file')}"
    for line in damage:
        print(printable(line))
    print(f"{counted(len(damage), 'problem') if damage else 'No damage'} in {checked}.")
    rebuild_command = f"`{command_line('rebuild', trace)}`"
    if damage and is_url(trace):
        upload = command_line("upload", "--afresh", "FOLDER", trace)
        say(f"`{upload}` sends the trace again, from its folder")
    elif verdict.journal_damage:
        say(f"{rebuild_command} makes tables from what is left, and lists what is gone in `losses`")
    elif damage:
        say(f"the journal is whole, so {rebuild_command} makes the tables again")
    return 1 if damage else 0


def rebuild(trace: TraceFolderPath) -> None:
    """Make the tables again from the journal.

    If the journal has been damaged since the old tables were made, those are kept in
    `TRACE/before-rebuild-N`. On AMD, it first joins the files of rocprofv3 that a killed `run` has
    left in `TRACE/vendor`.
    """
    from warpforge._importers.joined.outputs import run_folders, waiting
    from warpforge._store import rebuild as rebuilder
    from warpforge._store.projector import row_counts

    if is_url(trace):
        raise WarpForgeError(
            f"{checked_url(trace)} is a copy, and is never changed in place: rebuild the trace's "
            "folder, and `warpforge upload` it again. Reading a URL projects old tables by itself"
        )
    folder = TraceFolder(trace)
    folder.check()
    if waiting(folder) or run_folders(folder):
        from warpforge._importers.joining import finish

        with progress_bar("Joining") as progress:
            sentences = finish(folder, progress)
        for sentence in sentences:
            say(sentence)
    with progress_bar("Rebuilding") as progress:
        kept = rebuilder.rebuild(folder, progress)
    rows = ", ".join(f"{table} {count:,}" for table, count in row_counts(folder).items() if count)
    print(printable(f"Rebuilt {trace}. Rows: {rows or 'none'}."))
    for path in kept:
        say(f"the old tables hold events that the journal has lost, and are kept in {path}")
