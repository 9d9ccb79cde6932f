"""The catalogue of common metrics, from `schemas/metrics/`, and the counters that they need."""

import ast
import functools
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from warpforge._errors import WarpForgeError
from warpforge._resources import resource

VENDORS = ("nvidia", "amd", "intel", "vortex")


class Metric(NamedTuple):
    unit: str
    meaning: str
    amount: bool = False  # Kernels' values add up.


class Term(NamedTuple):
    what: str
    formula: str
    chips: str = ""

    @property
    def precision(self) -> str:
        """As the table `ceilings` names it."""
        is_matrix = self.what.startswith(("tensor", "matrix"))
        return "matrix_" * is_matrix + self.what.split()[-1]


class Load(NamedTuple):
    side: Literal["compute", "memory"]
    part: str


class Product(NamedTuple):
    name: str
    pattern: str
    gb_per_s: float
    compute_units: int
    tflop_per_s: dict[str, float]


@dataclass(frozen=True)
class Alternative:
    """One way to get a quantity. `schemas/metrics/metrics.toml` explains the fields."""

    formula: str = ""
    terms: tuple[Term, ...] = ()
    chips: str = ""
    only: str = ""
    never: str = ""
    weight: str = ""
    note: str = ""
    collect: bool = False

    def holds_for(self, architecture: str | None) -> bool:
        is_wrong = self.never and is_one_of(self.never, architecture)
        return is_one_of(self.only, architecture) and not is_wrong


@functools.cache
def _file(name: str) -> dict[str, Any]:
    with open(resource("schemas", "metrics", f"{name}.toml"), "rb") as file:
        return tomllib.load(file)


METRICS = {name: Metric(**spec) for name, spec in _file("metrics")["metrics"].items()}
INPUTS: dict[str, str] = _file("metrics")["inputs"]
LOADS = {name: Load(**spec) for name, spec in _file("metrics")["loads"].items()}


@functools.cache
def own_quantities(vendor: str | None) -> dict[str, list[Alternative]]:
    """What one vendor's file defines; for None, what holds for any vendor."""
    return {
        name: [
            Alternative(**spec | {"terms": tuple(Term(*term) for term in spec.get("terms", ()))})
            for spec in specs
        ]
        for name, specs in _file(vendor or "metrics")["quantities"].items()
    }


@functools.cache
def quantities(vendor: str | None) -> dict[str, list[Alternative]]:
    """Each quantity's alternatives, in order of preference."""
    own, shared = own_quantities(vendor) if vendor else {}, own_quantities(None)
    return {name: own.get(name, []) + shared.get(name, []) for name in own | shared}


def precisions() -> list[str]:
    """Those in which some vendor counts FLOPs."""
    ways = (way for vendor in VENDORS for way in quantities(vendor)["flops"])
    return list(dict.fromkeys(term.precision for way in ways for term in way.terms))


def spellings(vendor: str | None, counter: str) -> Iterator[str]:
    """Formulas that give the same as a counter."""
    for pattern, formulas in _file(vendor or "metrics").get("spellings", {}).items():
        if found := re.fullmatch(pattern, counter):
            yield from map(found.expand, formulas)


def named_kinds() -> list[str]:
    """Kinds of total whose counters the catalogue calls `total:counter`."""
    return [kind for vendor in VENDORS for kind in _file(vendor).get("named_kinds", ())]


def products() -> list[Product]:
    return [Product(*row) for row in _file("peaks")["products"]]


def data_sheet(name: str | None, compute_units: int | None) -> Product | None:
    for product in products():
        is_whole = compute_units in (None, product.compute_units)
        if is_whole and re.search(product.pattern, name or "", re.IGNORECASE):
            return product
    return None


def is_one_of(chips: str, architecture: str | None) -> bool:
    """No pattern stands for every chip. Features, as in gfx90a:xnack- or sm_90a, are ignored."""
    plain = re.sub(r":.*|(?<=sm_\d\d)[af]$|(?<=sm_\d\d\d)[af]$", "", (architecture or "").lower())
    return not chips or re.fullmatch(chips, plain) is not None


@functools.cache
def parse(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


def name_of(node: ast.expr) -> str | None:
    """The quantity, input or counter that a node names, if it names one."""
    if isinstance(node, ast.Name | ast.Attribute):
        return ast.unparse(node)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def names_in(node: ast.expr) -> Iterator[str]:
    if name := name_of(node):
        yield name
    elif isinstance(node, ast.BinOp | ast.Call):
        for operand in node.args if isinstance(node, ast.Call) else (node.left, node.right):
            yield from names_in(operand)


def _needs(vendor: str, architecture: str | None, name: str) -> list[str] | None:
    """The counters to collect for a name, or None if this chip cannot give it."""
    if name not in quantities(vendor):
        return [] if name in INPUTS else [name]

    def of(formula: str) -> list[str] | None:
        each = [_needs(vendor, architecture, inner) for inner in names_in(parse(formula))]
        is_hopeless = None in each or formula.startswith('"') or "operations." in formula
        return None if is_hopeless else [counter for some in each for counter in some or ()]

    found: list[str] | None = None
    for way in quantities(vendor)[name]:
        is_wanted = found is None or way.collect
        if is_wanted and is_one_of(way.chips, architecture) and way.holds_for(architecture):
            terms = [term.formula for term in way.terms if is_one_of(term.chips, architecture)]
            counters = [c for term in terms for c in of(term) or ()] if terms else of(way.formula)
            if counters is not None:
                weights = of(way.weight) if way.weight else None
                found = [*(found or ()), *counters, *(weights or ())]
    return found


def _groups(
    vendor: str, architecture: str | None, metrics: Iterable[str] | None
) -> Iterator[list[str]]:
    """The counters of each metric, less those of the metrics before it."""
    seen: set[str] = set()
    for metric in METRICS if metrics is None else metrics:
        if metric not in METRICS:
            raise WarpForgeError(f"no metric {metric!r}: there are {', '.join(METRICS)}")
        needed = dict.fromkeys(_needs(vendor, architecture, metric) or ())
        yield [counter for counter in needed if counter not in seen]
        seen.update(needed)


def counters_for(
    vendor: str, architecture: str | None = None, metrics: Iterable[str] | None = None
) -> list[str]:
    """What to ask "nvidia"'s or "amd"'s profiler for, to get these metrics, or all.

    With no architecture, only counters that every chip has: NVIDIA's tensor cores are left out.
    A metric that the chip cannot give adds nothing.
    """
    return [counter for group in _groups(vendor, architecture, metrics) for counter in group]


def amd_slots() -> dict[str, int]:
    """How many counters each block counts in one pass."""
    return dict(_file("amd")["slots"])


def _fits(counters: list[str]) -> bool:
    taken: Counter[str] = Counter()
    for counter in counters:
        taken.update(_file("amd")["derived"].get(counter, {counter.partition("_")[0]: 1}))
    return all(count <= _file("amd")["slots"][block] for block, count in taken.items())


def passes_of(counters: Iterable[str]) -> list[list[str]]:
    """Any of AMD's counters, split likewise. One whose needs are unknown has a pass to itself."""
    passes: list[list[str]] = []
    alone, slots, derived = [], _file("amd")["slots"], _file("amd")["derived"]
    for counter in counters:
        if counter not in derived and counter.partition("_")[0] not in slots:
            alone.append([counter])
        elif home := next((each for each in passes if _fits([*each, counter])), None):
            home.append(counter)
        else:
            passes.append([counter])
    return passes + alone


def passes_for(architecture: str | None, metrics: Iterable[str] | None = None) -> list[list[str]]:
    """AMD's counters, split into passes that the hardware can count. None is in two passes.

    A metric's counters share a pass where they can, as a ratio across two runs is less exact.
    """
    passes: list[list[str]] = []
    for group in filter(None, _groups("amd", architecture, metrics)):
        for together in [group] if _fits(group) else [[counter] for counter in group]:
            home = next((each for each in passes if _fits(each + together)), None)
            if home is None:
                passes.append(together)
            else:
                home += together
    return passes
