"""The gate's settings, from `[tool.warpforge.check]`."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from warpforge._analysis.changes.names import fits
from warpforge._errors import WarpForgeError

ALLOWANCES = (
    "empty",
    "losses",
    "unfinished",
    "other-gpu",
    "other-timing",
    "same-run",
    "unrelated",
    "gaps",
    "failed",
)
_UNITS_NS = {"ns": 1, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "s": 1e9, "min": 60e9}
_NUMBER = r"\s*(\d{1,18}(?:\.\d*)?|\.\d+)\s*"
_TABLE = "[tool.warpforge.check]"


@dataclass(frozen=True)
class Budget:
    kind: str  # `kernel` or `span`.
    pattern: str
    limits: Mapping[str, float]  # By measure: `time`, `gpu_time`, `launches` or `cycles`.
    optional: bool = False


@dataclass(frozen=True)
class Settings:
    """Shares are fractions. Those that are None take their default from `threshold`."""

    threshold: float = 0.05
    span_threshold: float | None = None
    launch_threshold: float | None = None
    thresholds: Mapping[str, float] = field(default_factory=dict)
    min_share: float = 0.01
    kernel_noise: float = 0.006
    host_noise: float = 0.05
    warm_up: int | None = None
    ignore: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    strict: bool = False
    budget: tuple[Budget, ...] = ()

    def own_threshold(self, *names: str) -> float | None:
        """Of the patterns that fit, the first counts."""
        return next((limit for key, limit in self.thresholds.items() if fits(key, *names)), None)

    def ignores(self, *names: str) -> bool:
        return any(fits(pattern, *names) for pattern in self.ignore)

    def excuses(self, *names: str) -> bool:
        """Whether a kernel may take more than the sums and spans that it is part of."""
        if not self.ignore and not self.thresholds:
            return False
        return self.ignores(*names) or (self.own_threshold(*names) or 0) > self.threshold


def _unknown(what: str, word: str, known: Iterable[str]) -> WarpForgeError:
    near = difflib.get_close_matches(word, known := list(known), 1)
    advice = f"did you mean {near[0]!r}?" if near else f"there are {', '.join(known)}"
    return WarpForgeError(f"{what} {word!r}: {advice}")


def percentage(value: object, name: str) -> float:
    """The sign is needed, since 0.5 could as well mean 50%."""
    found = re.fullmatch(rf"{_NUMBER}%\s*", value) if isinstance(value, str) else None
    if not found:
        raise WarpForgeError(f'{name} is {value!r}: give a percentage with its sign, such as "5%"')
    return float(found[1]) / 100


def _time(value: object, name: str) -> float:
    found = re.fullmatch(rf"{_NUMBER}(\w+)\s*", value) if type(value) is str else None
    if not found or found[2] not in _UNITS_NS:
        raise WarpForgeError(f'{name} is {value!r}: give a time in ns, us, ms, s or min, as "2ms"')
    return float(found[1]) * _UNITS_NS[found[2]]


def _whole(value: object, name: str) -> int:
    if type(value) is not int or not 0 <= value < 1 << 53:
        raise WarpForgeError(f"{name} is {value!r}: give a whole number, 0 or more")
    return value


def _flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise WarpForgeError(f"{name} is {value!r}: give true or false")
    return value


def _texts(value: object, name: str) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) and item for item in value):
        raise WarpForgeError(f'{name} is {value!r}: give a list of texts, such as ["one", "two"]')
    return tuple(value)


def allowances(value: object, name: str) -> tuple[str, ...]:
    for word in (words := _texts(value, name)):
        if word not in ALLOWANCES:
            raise _unknown(f"{name} has no", word, ALLOWANCES)
    return words


def _thresholds(value: object, name: str) -> dict[str, float]:
    if not isinstance(value, dict):
        raise WarpForgeError(f'{name} is {value!r}: give a table, such as {{"*gemm*" = "3%"}}')
    return {key: percentage(limit, f"{name}.{key!r}") for key, limit in value.items()}


_LIMITS: dict[str, Callable[[object, str], float]] = {
    "max_time": _time,
    "max_gpu_time": _time,
    "max_launches": _whole,
    "max_cycles": _whole,
}


def _budget(entry: dict[str, Any], name: str) -> Budget:
    for key in entry:
        if key not in (known := ("kernel", "span", *_LIMITS, "optional")):
            raise _unknown(f"{name} has an unknown key", key, known)
    kinds = [kind for kind in ("kernel", "span") if kind in entry]
    if len(kinds) != 1 or not isinstance(pattern := entry[kinds[0]], str) or not pattern:
        raise WarpForgeError(f'{name} needs either kernel = "PATTERN" or span = "PATTERN"')
    if kinds == ["kernel"] and "max_gpu_time" in entry:
        raise WarpForgeError(f"{name} is a kernel's, which has one time: use max_time")
    limits = {
        key.removeprefix("max_"): read(entry[key], f"{key} of {name}")
        for key, read in _LIMITS.items()
        if key in entry
    }
    if not limits:
        raise WarpForgeError(f"{name} sets no limit: give it one of {', '.join(_LIMITS)}")
    optional = _flag(entry.get("optional", False), f"optional of {name}")
    return Budget(kinds[0], pattern, limits, optional)


def _budgets(value: object, name: str) -> tuple[Budget, ...]:
    if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
        raise WarpForgeError(f"{name} must be a list of tables: [[tool.warpforge.check.budget]]")
    return tuple(_budget(entry, f"{name} {number}") for number, entry in enumerate(value, 1))


_READERS: dict[str, Callable[[object, str], Any]] = {
    "threshold": percentage,
    "span_threshold": percentage,
    "launch_threshold": percentage,
    "thresholds": _thresholds,
    "min_share": percentage,
    "kernel_noise": percentage,
    "host_noise": percentage,
    "warm_up": _whole,
    "ignore": _texts,
    "allow": allowances,
    "strict": _flag,
    "budget": _budgets,
}


def _table(document: dict[str, Any], *, is_needed: bool) -> dict[str, Any]:
    table = document
    for key in ("tool", "warpforge", "check"):
        if key not in table:
            if key != "tool" and (near := difflib.get_close_matches(key, table, 1, 0.75)):
                raise WarpForgeError(f"it has {near[0]!r} where {key!r} is meant: write {_TABLE}")
            if is_needed:
                raise WarpForgeError(f"it has no {_TABLE}: put the settings under that")
            return {}
        if not isinstance(table := table[key], dict):
            raise WarpForgeError(f"{key} is not a table: put the settings under {_TABLE}")
    return table


def find() -> str | None:
    """The nearest pyproject.toml, from here up to the repository's root."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "pyproject.toml").is_file():
            return os.path.relpath(folder / "pyproject.toml")
        if (folder / ".git").exists():
            break
    return None


def load(path: str | None) -> Settings:
    if path is None:
        return Settings()
    try:
        document = tomllib.loads(Path(path).read_bytes().decode("utf-8-sig"))
        table = _table(document, is_needed=os.path.basename(path) != "pyproject.toml")
        for key in table:
            if key not in _READERS:
                raise _unknown(f"{_TABLE} has an unknown key", key, _READERS)
        return Settings(**{key: _READERS[key](value, key) for key, value in table.items()})
    except OSError as error:
        raise WarpForgeError(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise WarpForgeError(f"{path} is not TOML: {error}") from None
    except WarpForgeError as error:
        raise WarpForgeError(f"{path}: {error}") from None
