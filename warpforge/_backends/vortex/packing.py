"""Turns a launch's Python values into the bytes of the kernel's struct of arguments."""

import math
import numbers
import reprlib
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.program import Argument, Kind, Program, Triple, Type

_FLOAT_FORMATS = {2: "<e", 4: "<f", 8: "<d"}
_BYTES = (bytes, bytearray, memoryview)
_BOOLS = (bool, np.bool_)


@dataclass(frozen=True)
class Address:
    """A place in the device's memory."""

    address: int


class Resident:
    """What owns device memory, and stands for its pointer. It has none if it is empty."""

    _pointer: Address | None


_ON_DEVICE = (Address, Resident)


class _MisfitError(Exception):
    """Its text goes on from the kernel's name."""


def addresses(value: object) -> Iterator[Address]:
    """Every device pointer among a launch's values, however deep."""
    if isinstance(value, Address):
        yield value
    elif isinstance(value, Resident):
        yield from addresses(value._pointer)
    elif isinstance(value, Mapping):
        yield from addresses(list(value.values()))
    elif not isinstance(value, np.ndarray) or value.dtype.hasobject:
        for item in _items(value) or ():
            yield from addresses(item)


def _items(value: Any) -> list[Any] | None:
    if isinstance(value, np.ndarray):
        return list(value) if value.ndim else None
    is_sequence = isinstance(value, Sequence) and not isinstance(value, (str, *_BYTES))
    return list(value) if is_sequence else None


def _shown(value: object) -> str:
    if isinstance(value, Address):
        return "a device pointer"
    if shape := getattr(value, "shape", None):
        return f"an array of shape {shape}"
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    return reprlib.repr(value)


def _misfit(path: str, type_: Type, value: object, wanted: str) -> _MisfitError:
    return _MisfitError(f"argument {path} ({type_.name}) got {_shown(value)}: give {wanted}")


def _signature(members: Sequence[Argument]) -> str:
    return ", ".join(f"{member.type.name} {member.name}" for member in members)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _matched(members: Sequence[Argument], values: Any, owner: str, noun: str) -> list[Any]:
    """`values` in the order of `members`."""
    names = [member.name for member in members]
    takes = f"{owner} takes {_counted(len(names), noun)}"
    takes += f" ({_signature(members)})" if names else ""
    if not isinstance(values, Mapping):
        if (items := _items(values)) is None:
            raise _MisfitError(f"{takes}: give a list, or a dict by name, not {_shown(values)}")
        if len(items) != len(names):
            raise _MisfitError(f"{takes}, and got {len(items)}")
        return items
    if len(set(names)) < len(names):
        raise _MisfitError(f"{takes}, and a name repeats: give a list")
    faults = [f"{name} is missing" for name in names if name not in values]
    faults += [f"{name!r} is not one of them" for name in values if name not in names]
    if faults:
        raise _MisfitError(f"{takes}: {', '.join(faults)}")
    return [values[name] for name in names]


def _integer(type_: Type, value: Any, path: str) -> bytes:
    is_signed, bits = type_.kind is Kind.SIGNED, 8 * type_.size
    low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed else (0, (1 << bits) - 1)
    if not isinstance(value, (numbers.Integral, *_BOOLS)):
        raise _misfit(path, type_, value, "an integer")
    if not low <= int(value) <= high:
        raise _misfit(path, type_, value, f"an integer from {low} to {high}")
    return int(value).to_bytes(type_.size, "little", signed=is_signed)


def _real(type_: Type, value: Any, path: str, size: int) -> bytes:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise _misfit(path, type_, value, "a number")
    try:
        return struct.pack(_FLOAT_FORMATS[size], float(value))
    except OverflowError:
        largest = np.finfo(f"f{size}").max
        raise _misfit(path, type_, value, f"a number within ±{largest:.4g}") from None


def _pointer(type_: Type, value: Any, path: str) -> bytes:
    if isinstance(value, Resident):
        value = value._pointer
    if value is None:
        return bytes(type_.size)
    if not isinstance(value, Address):
        raise _misfit(path, type_, value, "a device pointer from malloc, or None")
    if not 0 <= value.address < 1 << 8 * type_.size:
        raise _misfit(path, type_, value, f"one that fits in {type_.size} bytes")
    return value.address.to_bytes(type_.size, "little")


class _Packer:
    def __init__(self, pointer_bytes: int) -> None:
        self._pointer_bytes = pointer_bytes

    def fill(
        self, packed: bytearray, members: Sequence[Argument], values: Sequence[Any], prefix: str
    ) -> bytearray:
        for member, value in zip(members, values, strict=True):
            data = self._bytes(member.type, value, prefix + member.name)
            if member.type.members or member.type.kind is not Kind.STRUCT:
                # An empty struct may lie on top of another member.
                packed[member.offset : member.offset + member.size] = data
        return packed

    def _bytes(self, type_: Type, value: Any, path: str) -> bytes:
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value[()]
        match type_.kind:
            case Kind.POINTER:
                return _pointer(type_, value, path)
            case Kind.UNSIGNED if type_.size >= self._pointer_bytes and isinstance(
                value, _ON_DEVICE
            ):
                return _pointer(type_, value, path)
            case Kind.SIGNED | Kind.UNSIGNED:
                return _integer(type_, value, path)
            case Kind.BOOL:
                if not isinstance(value, (numbers.Integral, *_BOOLS)) or value not in (0, 1):
                    raise _misfit(path, type_, value, "True or False")
                return int(value).to_bytes(type_.size, "little")
            case Kind.FLOAT:
                return _real(type_, value, path, type_.size)
            case Kind.COMPLEX:
                if not isinstance(value, numbers.Complex):
                    raise _misfit(path, type_, value, "a complex number")
                parts = value.real, value.imag
                return b"".join(_real(type_, part, path, type_.size // 2) for part in parts)
        return self._aggregate(type_, value, path)

    def _aggregate(self, type_: Type, value: Any, path: str) -> bytes:
        if isinstance(value, _BYTES) and len(bytes(value)) == type_.size:
            return bytes(value)
        has_bits = any(member.type.kind is Kind.BITS for member in type_.members)
        if isinstance(value, _BYTES) or type_.kind is Kind.OPAQUE or has_bits:
            raise _misfit(path, type_, value, f"exactly {_counted(type_.size, 'byte')}")
        if type_.element:
            items = _items(value)
            if items is None or len(items) != type_.length:
                raise _misfit(path, type_, value, _counted(type_.length, "value"))
            parts = (self._bytes(type_.element, v, f"{path}[{i}]") for i, v in enumerate(items))
            return b"".join(parts).ljust(type_.size, b"\0")
        members = type_.members
        if type_.kind is Kind.UNION:
            is_one = isinstance(value, Mapping) and len(value) == 1
            members = tuple(member for member in members if is_one and member.name in value)
            if not members:
                names = ", ".join(member.name for member in type_.members if member.name)
                raise _misfit(path, type_, value, f"a dict with one of {names}")
        values = _matched(members, value, f"argument {path} ({type_.name})", "value")
        return bytes(self.fill(bytearray(type_.size), members, values, f"{path}."))


def _leading(program: Program, grid: Triple, block: Triple, shared_bytes: int) -> bytearray:
    layout = program.layout
    packed, fields = bytearray(layout.size_bytes), {field.name: field for field in layout.leading}

    def refusal(why: str) -> VortexError:
        return VortexError(f"{program.name}: {why}", Status.INVALID_CONFIGURATION)

    for what, sides in (("grid", grid), ("block", block)):
        field = fields.get(f"{what}_dim")
        count = field.size // 4 if field else 0
        if math.prod(sides[count:]) != 1:
            has = f"a {what}_dim of only {count}" if field else f"no leading uint32_t {what}_dim[3]"
            remedy = "leave the other sides at 1" if field else f"launch it with a {what} of 1"
            raise refusal(
                f"{layout.struct} has {has}, so it cannot take the {what} {sides}: {remedy}"
            )
        if not all(0 <= side < 1 << 32 for side in sides):
            raise refusal(f"the {what} is {sides}: each side must fit in 32 bits")
        if field:
            struct.pack_into(f"<{count}I", packed, field.offset, *sides[:count])
    if field := fields.get("shared_mem"):
        if not 0 <= shared_bytes < 1 << 8 * field.size:
            raise refusal(f"shared_bytes is {shared_bytes}: it must fit in {8 * field.size} bits")
        packed[field.offset : field.offset + field.size] = shared_bytes.to_bytes(
            field.size, "little"
        )
    elif shared_bytes:
        raise refusal(
            f"{layout.struct} has no leading shared_mem, so it cannot take {shared_bytes} bytes of "
            "shared memory: leave shared_bytes at 0"
        )
    return packed


def pack(
    program: Program,
    grid: Triple,
    block: Triple,
    shared_bytes: int,
    values: Sequence[Any] | Mapping[str, Any],
) -> bytes:
    """The whole struct, with zeros for padding. `values` are the user's arguments alone."""
    packed, arguments = _leading(program, grid, block, shared_bytes), program.layout.arguments
    try:
        if isinstance(values, np.ndarray):  # More likely one argument than a list of them.
            raise _MisfitError(
                f"its arguments are {_shown(values)}: give a list, or a dict by name"
            )
        ordered = _matched(arguments, values, "it", "argument")
        return bytes(_Packer(program.xlen // 8).fill(packed, arguments, ordered, ""))
    except _MisfitError as error:
        raise VortexError(f"{program.name}: {error}", Status.INVALID_VALUE) from None
