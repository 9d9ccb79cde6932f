"""An export at the end of a run, for a recording whose GPU work arrives only then."""

from collections.abc import Callable

from warpforge._errors import WarpForgeError
from warpforge._exporters.otlp.options import Options, endpoint_of
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep

_PATIENCE_S = 5.0


class ExportAfterwards:
    def __init__(self, options: Options, progress: Callable[[int, int], None]) -> None:
        self._options, self._progress = options, progress
        self.lines: list[str] = []

    def start(self, trace: TraceFolder) -> None:
        self._options = self._options.following(Upkeep.load(trace))
        label = endpoint_of(self._options.destinations())
        self._trace, self._resume = trace, f"`{self._options.resume_command(trace.given, label)}`"
        self.lines = [f"the export was not finished: {self._resume} goes on with it"]

    def finish(self) -> None:
        from warpforge._exporters.otlp.export import export

        try:
            report = export(self._trace, self._options, _PATIENCE_S, self._progress)
        except Exception as error:
            why = error if isinstance(error, OSError | WarpForgeError) else type(error).__name__
            self.lines = [f"the export has failed ({why}): {self._resume} goes on with it"]
        else:
            self.lines = report.lines(self._resume)

    def abandon(self) -> None:
        """Nothing is running."""
