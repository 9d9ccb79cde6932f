"""Finds a kernel's struct of arguments in DWARF, and tells the user's fields from the runtime's."""

import difflib
from collections.abc import Iterable, Sequence

from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DWARFInfo

from warpforge._backends.vortex.layout_types import (
    POINTERS,
    RECORDS,
    LayoutError,
    Types,
    bare,
    follow,
    name_of,
    qualified_name,
    spelling,
    value_of,
)
from warpforge._backends.vortex.program import Argument, Kind, Layout, Type

_BODY = "kernel_body"
_FLAG = "--struct NAME, or struct= in Python"
_MOST_LISTED = 12


def _listed(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    more = f" and {len(unique) - _MOST_LISTED} more" if len(unique) > _MOST_LISTED else ""
    return ", ".join(unique[:_MOST_LISTED]) + more


def _is_struct(die: DIE | None) -> bool:
    return (record := bare(die)) is not None and record.tag in RECORDS


def _named_structs(types: Types) -> list[DIE]:
    return [
        die
        for die in types.declarations
        if (die.tag in RECORDS or die.tag == "DW_TAG_typedef") and name_of(die) and _is_struct(die)
    ]


def _choices(types: Types, like: str = "") -> str:
    names = {qualified_name(die) for die in _named_structs(types)}
    if not names:
        return "It describes no struct: compile with -g -fno-eliminate-unused-debug-types"
    close = difflib.get_close_matches(like, names)
    likely = sorted(
        names, key=lambda name: (name.startswith(("_", "std::")), "arg" not in name.lower(), name)
    )
    return f"It has {_listed([*close, *likely])}"


def _by_name(types: Types, wanted: str) -> list[DIE]:
    name = wanted.strip().removeprefix("struct ").removeprefix("class ").removeprefix("::")
    structs = _named_structs(types)
    found = [die for die in structs if qualified_name(die) == name]
    if found := found or [die for die in structs if name_of(die) == name]:
        return found
    raise LayoutError(
        f"its DWARF has no struct {wanted!r}. {_choices(types, name)}. A compiler leaves out a "
        "struct that no variable has, unless it gets -fno-eliminate-unused-debug-types"
    )


def _parameters(function: DIE) -> list[DIE | None]:
    return [
        follow(die, "type")
        for die in function.iter_children()
        if die.tag == "DW_TAG_formal_parameter" and not value_of(die, "artificial")
    ]


def _by_parameter(types: Types) -> list[DIE]:
    # An inlined, cloned or link-time copy has no name, and refers to one of these.
    bodies = [
        die
        for die in types.declarations
        if die.tag == "DW_TAG_subprogram" and name_of(die).partition("<")[0] == _BODY
    ]
    bodies = [die for die in bodies if not value_of(die, "declaration")] or bodies
    problem, found = f"its DWARF has no function {_BODY}", []
    for parameters in map(_parameters, bodies):
        pointer = bare(parameters[0]) if len(parameters) == 1 else None
        target = follow(pointer, "type") if pointer and pointer.tag in POINTERS else None
        if target and _is_struct(target):
            found.append(target)
        else:
            signature = f"{_BODY}({', '.join(map(spelling, parameters))})"
            problem = f"{signature} does not take one pointer to a struct"
    if not found:
        raise LayoutError(
            f"{problem}: name the struct of arguments with {_FLAG}. {_choices(types)}"
        )
    return found


def _is_count(type_: Type | None, *sizes: int) -> bool:
    return type_ is not None and type_.kind is Kind.UNSIGNED and type_.size in sizes


def _is_dimensions(type_: Type) -> bool:
    """Up to three uint32_t, in an array or as HIP's dim3."""
    if type_.kind is Kind.ARRAY:
        return type_.length <= 3 and _is_count(type_.element, 4)
    members = [(each.name, each.offset, _is_count(each.type, 4)) for each in type_.members]
    return type_.size == 12 and members == [("x", 0, True), ("y", 4, True), ("z", 8, True)]


def _count_leading(members: Sequence[Argument]) -> int:
    seen: set[str] = set()
    for member in members:
        if member.name == "shared_mem":
            fits = bool(seen) and _is_count(member.type, 4, 8)
        else:
            fits = member.name in ("grid_dim", "block_dim") and _is_dimensions(member.type)
        if not fits or member.name in seen:
            break
        seen.add(member.name)
    return len(seen)


def _layout(struct: Type) -> Layout:
    if struct.kind is Kind.UNION:
        raise LayoutError(f"{struct.name} is a union: a kernel's arguments must be a struct")
    for member in struct.members:
        if member.type.kind is Kind.BITS:
            raise LayoutError(
                f"{member.name} of {struct.name} is a bit-field, which has no offset in bytes: "
                "make it a whole integer"
            )
        if not member.name:
            inside = _listed(each.name for each in member.type.members)
            raise LayoutError(f"the union of {inside} in {struct.name} has no name: give it one")
    count = _count_leading(struct.members)
    return Layout(struct.name, struct.size, struct.members[count:], struct.members[:count])


def read(dwarf: DWARFInfo, pointer_bytes: int, struct: str | None) -> Layout:
    types = Types(dwarf, pointer_bytes)
    if not any(die.tag.endswith("_type") for die in types.declarations if isinstance(die.tag, str)):
        raise LayoutError(
            "its DWARF has no types: compile with -g, and not -g1, -gline-tables-only or "
            "-gsplit-dwarf"
        )
    candidates = _by_parameter(types) if struct is None else _by_name(types, struct)
    first, *others = layouts = [_layout(types.of(die)) for die in candidates]
    if any(_shape(other) != _shape(first) for other in others):
        names = {layout.struct for layout in layouts}
        if len(names) == 1:
            raise LayoutError(
                f"its source files define {first.struct} in different ways: rename one"
            )
        what = f"more than one {_BODY}" if struct is None else f"more than one {struct}"
        raise LayoutError(f"it has {what}: choose from {_listed(sorted(names))} with {_FLAG}")
    return first


def _shape(layout: Layout) -> object:
    """All but the spelling of types, which differs between C and C++, and between compilers."""
    return layout.size_bytes, layout.leading, [(a, a.type.kind) for a in layout.arguments]
