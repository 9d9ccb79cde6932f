"""C and C++ types, from their entries in DWARF."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from elftools.dwarf.die import DIE
from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.dwarfinfo import DWARFInfo

from warpforge._backends.vortex import layout_alignment
from warpforge._backends.vortex.layout_alignment import Placed
from warpforge._backends.vortex.program import Argument, Kind, Type

RECORDS = {
    "DW_TAG_structure_type": "struct",
    "DW_TAG_class_type": "class",
    "DW_TAG_union_type": "union",
}
POINTERS = {
    "DW_TAG_pointer_type": "*",
    "DW_TAG_reference_type": "&",
    "DW_TAG_rvalue_reference_type": "&&",
}
_QUALIFIERS = {
    "DW_TAG_const_type": "const",
    "DW_TAG_volatile_type": "volatile",
    "DW_TAG_restrict_type": "restrict",
    "DW_TAG_atomic_type": "_Atomic",
}
_ALIASES = {"DW_TAG_typedef", *_QUALIFIERS}
_SCOPES = {"DW_TAG_namespace", *RECORDS}
# By DW_ATE_* number.
_ENCODINGS = {
    2: Kind.BOOL,
    3: Kind.COMPLEX,
    4: Kind.FLOAT,
    5: Kind.SIGNED,
    6: Kind.SIGNED,
    7: Kind.UNSIGNED,
    8: Kind.UNSIGNED,
    16: Kind.UNSIGNED,
}
_IEEE_SIZES = {Kind.FLOAT: (2, 4, 8), Kind.COMPLEX: (8, 16)}
_WIDEST_ATOMIC = 16


class LayoutError(Exception):
    """Its text goes on from the file's name."""


def value_of(die: DIE, attribute: str, default: Any = None) -> Any:
    found = die.attributes.get(f"DW_AT_{attribute}")
    return default if found is None else found.value


def follow(die: DIE, attribute: str) -> DIE | None:
    if (found := die.attributes.get(f"DW_AT_{attribute}")) is None:
        return None
    if found.form == "DW_FORM_ref_sig8":  # pyelftools looks only where DWARF 4 keeps these.
        for unit in die.dwarfinfo.iter_CUs():
            if unit.header.get("type_signature") == found.value:
                return unit.get_DIE_from_refaddr(unit.cu_offset + unit["type_offset"])
    return die.get_DIE_from_attribute(f"DW_AT_{attribute}")


def name_of(die: DIE) -> str:
    return bytes(value_of(die, "name", b"")).decode(errors="backslashreplace")


def qualified_name(die: DIE) -> str:
    die = follow(die, "specification") or die
    parent, name = die.get_parent(), name_of(die)
    scope = qualified_name(parent) if name and parent and parent.tag in _SCOPES else ""
    return f"{scope}::{name}" if scope else name


def bare(die: DIE | None) -> DIE | None:
    """Without typedefs and qualifiers. None is void."""
    if die is None:
        return None
    if die.tag in _ALIASES:
        return bare(follow(die, "type"))
    return bare(follow(die, "signature")) or die


def _lengths(array: DIE) -> list[int | None]:
    lengths = []
    for die in array.iter_children():
        last = value_of(die, "upper_bound")
        length = value_of(die, "count", last + 1 if isinstance(last, int) else None)
        lengths.append(length if isinstance(length, int) else None)
    return lengths


def spelling(die: DIE | None) -> str:
    if die is None:
        return "void"
    if whole := follow(die, "signature"):
        return spelling(whole)
    if die.tag in POINTERS:
        return spelling(follow(die, "type")) + POINTERS[die.tag]
    if die.tag in _QUALIFIERS:
        inner, word = spelling(follow(die, "type")), _QUALIFIERS[die.tag]
        return f"{inner} {word}" if inner.endswith(("*", "&")) else f"{word} {inner}"
    if die.tag == "DW_TAG_array_type":
        return spelling(follow(die, "type")) + "".join(f"[{n or ''}]" for n in _lengths(die))
    what = str(die.tag).removeprefix("DW_TAG_").removesuffix("_type").replace("_", " ")
    return qualified_name(die) or f"({RECORDS.get(str(die.tag), what)})"


def _declared_in(scope: DIE) -> Iterator[DIE]:
    for die in scope.iter_children():
        yield die
        if die.tag in _SCOPES:
            yield from _declared_in(die)


def _fields(record: DIE) -> list[DIE]:
    """Its bases and members, but not the static ones."""
    return [
        die
        for die in record.iter_children()
        if die.tag in ("DW_TAG_member", "DW_TAG_inheritance") and not value_of(die, "declaration")
    ]


def _offset(member: DIE) -> int:
    location = value_of(member, "data_member_location", 0)
    if isinstance(location, int):
        return location
    [operation] = DWARFExprParser(member.cu.structs).parse_expr(location)  # As in DWARF 2.
    if operation.op_name != "DW_OP_plus_uconst":
        raise LayoutError(f"{name_of(member)} has no fixed offset")
    return int(operation.args[0])


def _placed(member: DIE, type_: Type) -> Placed:
    declared = value_of(member, "alignment", 1)
    if (bits := value_of(member, "bit_size")) is None:
        is_empty_base = member.tag == "DW_TAG_inheritance" and not type_.members
        size, inmost = 0 if is_empty_base else type_.size, type_
        while inmost.element:
            inmost = inmost.element
        struct_size = inmost.size if inmost.members else 0
        return Placed(_offset(member), size, type_.alignment, declared, struct_size)
    first = value_of(member, "data_bit_offset", 8 * _offset(member))
    unit = first // 8 // type_.alignment * type_.alignment
    return Placed(unit, -(-(first + bits) // 8) - unit, type_.alignment, declared)


class Types:
    def __init__(self, dwarf: DWARFInfo, pointer_bytes: int) -> None:
        self._dwarf, self._pointer_bytes = dwarf, pointer_bytes
        self._known: dict[DIE, Type] = {}

    @functools.cached_property
    def declarations(self) -> list[DIE]:
        """All that is declared outside a function, in every source file."""
        units: list[Any] = [*self._dwarf.iter_CUs(), *self._dwarf.iter_TUs()]
        return [die for unit in units for die in _declared_in(unit.get_top_DIE())]

    def definition(self, record: DIE) -> DIE:
        """A source file may only declare a struct, and leave its members to another."""
        if not value_of(record, "declaration"):
            return record
        name = qualified_name(record)
        found = {
            self.of(die): die
            for die in self.declarations
            if die.tag in RECORDS and not value_of(die, "declaration")
            if qualified_name(die) == name
        }
        if len(found) > 1:
            raise LayoutError(f"its source files define {name} in different ways: rename one")
        if not found:
            raise LayoutError(
                f"its DWARF declares {name}, but does not list its members: compile the file that "
                "defines it with -g, and for clang with -fstandalone-debug"
            )
        return next(iter(found.values()))

    def of(self, die: DIE | None) -> Type:
        if die is None:
            raise LayoutError("a member has no type in its DWARF: compile it with -g")
        if die not in self._known:
            self._known[die] = self._read(follow(die, "signature") or die)
        return self._known[die]

    def _read(self, die: DIE) -> Type:
        name, size = spelling(die), value_of(die, "byte_size")
        if die.tag in RECORDS:
            return self._record(self.definition(die))
        if die.tag in _ALIASES or (die.tag == "DW_TAG_enumeration_type" and follow(die, "type")):
            found = dataclasses.replace(self.of(follow(die, "type")), name=name)
            is_lock_free = found.size <= _WIDEST_ATOMIC and found.size.bit_count() == 1
            if die.tag == "DW_TAG_atomic_type" and is_lock_free:
                found = dataclasses.replace(found, alignment=found.size)
        elif die.tag in POINTERS or name == "decltype(nullptr)":
            found = Type(name, Kind.POINTER, self._pointer_bytes, self._pointer_bytes)
        elif die.tag == "DW_TAG_array_type":
            found = self._array(die)
        elif die.tag == "DW_TAG_enumeration_type":
            is_signed = any(value_of(each, "const_value") < 0 for each in die.iter_children())
            found = Type(name, Kind.SIGNED if is_signed else Kind.UNSIGNED, size, size)
        elif die.tag == "DW_TAG_base_type":
            kind = _ENCODINGS.get(value_of(die, "encoding"), Kind.OPAQUE)
            alignment = size // 2 if kind is Kind.COMPLEX or "complex" in name else size
            if size not in _IEEE_SIZES.get(kind, [size]) or "bf16" in name:
                kind = Kind.OPAQUE
            found = Type(name, kind, size, alignment)
        else:
            raise LayoutError(f"an argument is a {name}, which a host cannot pass")
        return dataclasses.replace(found, alignment=value_of(die, "alignment", found.alignment))

    def _array(self, die: DIE) -> Type:
        found, suffix = self.of(follow(die, "type")), ""
        element = found.name
        for length in reversed(_lengths(die)):
            if not length:
                raise LayoutError(
                    f"an argument is an array with no length, {spelling(die)}: pass a pointer"
                )
            suffix = f"[{length}]{suffix}"
            size = found.size * length
            found = Type(element + suffix, Kind.ARRAY, size, found.alignment, (), found, length)
        if value_of(die, "GNU_vector"):
            size = value_of(die, "byte_size", found.size)
            return dataclasses.replace(found, size=size, alignment=size)
        return found

    def _record(self, die: DIE) -> Type:
        name, size, fields = spelling(die), value_of(die, "byte_size"), _fields(die)
        if any(value_of(f, "virtuality") or name_of(f).startswith("_vptr") for f in fields):
            raise LayoutError(
                f"{name} has virtual functions or bases, whose table a host cannot fill in: "
                "pass a plain struct"
            )
        types = [self.of(follow(field, "type")) for field in fields]
        placed = [_placed(field, type_) for field, type_ in zip(fields, types, strict=True)]
        declared = value_of(die, "alignment", 1)
        alignments = layout_alignment.of_members(placed, size, declared)
        members: list[Argument] = []
        for field, type_, place, alignment in zip(fields, types, placed, alignments, strict=True):
            if value_of(field, "bit_size") is not None:
                type_ = Type(f"{type_.name} : {value_of(field, 'bit_size')}", Kind.BITS, 0, 1)
            if not name_of(field) and type_.kind is Kind.STRUCT and die.tag != "DW_TAG_union_type":
                members += [  # Of a base class, or of a struct with no name.
                    dataclasses.replace(
                        each,
                        offset=place.offset + each.offset,
                        alignment=min(each.alignment, alignment),
                    )
                    for each in type_.members
                ]
            else:
                is_pointer = type_.kind is Kind.POINTER
                members.append(
                    Argument(name_of(field), place.offset, type_.size, alignment, is_pointer, type_)
                )
        if any(not 0 <= each.offset <= size - each.size for each in members):
            raise LayoutError(f"its DWARF is damaged: a member lies outside {name}")
        kind = Kind.UNION if die.tag == "DW_TAG_union_type" else Kind.STRUCT
        alignment = layout_alignment.of_struct(alignments, placed, size, declared)
        return Type(name, kind, size, alignment, tuple(members))
