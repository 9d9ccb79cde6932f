"""`warpforge.trace`, where a recording and its live export meet."""

import os
from typing import Literal, Unpack

from warpforge._capture import uploading
from warpforge._capture.recording import Recording
from warpforge._capture.services import Options as ServiceOptions
from warpforge._capture.services import from_options
from warpforge._errors import WarpForgeError
from warpforge._journal import upkeep


def trace(
    path: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    api: Literal["launches", "all"] = "launches",
    otlp: str | bool | None = None,
    torch: bool = False,
    sample: str | float | None = None,
    sample_window: str | float | None = None,
    paused: bool = False,
    max_size: str | int | None = None,
    max_age: str | float | None = None,
    slow_span: str | float | None = None,
    only_slow: bool = False,
    upload: str | None = None,
    **services: Unpack[ServiceOptions],
) -> Recording:
    """Record the `with` block, and the processes that it starts, into the folder `path`.

    Under `warpforge run`, or inside another `trace()`, the block joins that recording instead.
    `path` defaults to a new folder under `runs/`. With `overwrite`, a trace that is already there
    is replaced. `api="all"` records every CUDA call, and not only launches, copies, waits and
    allocations. `otlp` exports the recording as it goes, to a collector's base URL, or if it is
    True to where the OTEL_EXPORTER_OTLP_* variables say. `torch` ties PyTorch's kernels to their
    operators, modules and source lines. The other keywords are the fields of `Services`, such as
    `counters="balanced"`, or `salt=Salt.TIMING` for Triton's and torch.compile's kernels. On AMD,
    other libraries' kernels and counters need `warpforge run`.

    `sample` and the keywords after it are the options of `warpforge run` with those names, as in
    `sample="2%"` or `max_size="2GB"`. Plain numbers are shares, seconds and bytes.
    `upload="s3://bucket/path"` copies the trace there as it grows.
    """
    kept = upkeep.from_options(
        sample=sample,
        sample_window=sample_window,
        paused=paused,
        max_size=max_size,
        max_age=max_age,
        slow_span=slow_span,
        only_slow=only_slow,
        upload=upload,
    )
    uploading.check(kept)
    if only_slow and not otlp:
        raise WarpForgeError("only_slow needs otlp, a collector's URL")
    wanted = from_options(services)
    if not isinstance(otlp, str | bool | None):
        raise WarpForgeError(f"otlp is a {type(otlp).__name__}: it must be a URL, or True")
    export = None
    if otlp:
        from warpforge._exporters.otlp.live import LiveExport
        from warpforge._exporters.otlp.options import Options

        options = Options(None if otlp is True else otlp)
        export = LiveExport(options, in_program=True) if options.destinations() else None
    return Recording(
        path, overwrite, api, "pass overwrite=True", export, wanted, torch=torch, upkeep=kept
    )
