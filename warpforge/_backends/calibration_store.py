"""Calibrations on disk, by kernel, shape and chip. A change to a template leaves them behind."""

import contextlib
import dataclasses
import functools
import hashlib
import json
from pathlib import Path

from warpforge._backends.operands import Shape
from warpforge._backends.templates import cache
from warpforge._backends.templates.plan import Variant
from warpforge._journal.atomic import write_atomically
from warpforge._journal.operations import Calibration

_LOOKUPS_KEPT = 1024


class CalibrationStore:
    def __init__(self, chip: str) -> None:
        self._chip = chip
        self._measured: dict[tuple[Variant, Shape], Calibration] = {}
        self._stored = functools.lru_cache(_LOOKUPS_KEPT)(self._read)
        self._digest = functools.cache(self._digest_of)

    def _digest_of(self, variant: Variant) -> str:
        key = json.dumps([self._chip, variant.source, variant.macros, cache.headers()])
        return hashlib.sha256(key.encode()).hexdigest()[:32]

    def _path(self, variant: Variant, shape: Shape) -> Path | None:
        folder = cache.folder_of("calibrations")
        return folder and folder / f"{self._digest(variant)}-{'x'.join(map(str, shape))}.json"

    def _read(self, variant: Variant, shape: Shape) -> Calibration | None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            if path := self._path(variant, shape):
                fields = json.loads(path.read_bytes()) | {"shape": shape}
                kinds = {field.name: field.type for field in dataclasses.fields(Calibration)}
                if all(name == "shape" or type(fields[name]) is kinds.get(name) for name in fields):
                    return Calibration(**fields)
        return None

    def find(self, variant: Variant, shape: Shape) -> Calibration | None:
        return self._measured.get((variant, shape)) or self._stored(variant, shape)

    def keep(self, variant: Variant, calibration: Calibration) -> None:
        self._measured[variant, calibration.shape] = calibration
        with contextlib.suppress(OSError):
            if path := self._path(variant, calibration.shape):
                path.parent.mkdir(parents=True, exist_ok=True)
                content = json.dumps(dataclasses.asdict(calibration)).encode()
                write_atomically(str(path), content, durable=False)
