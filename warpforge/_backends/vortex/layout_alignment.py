"""Deriving alignments. DWARF states one only where the source asked for it, and never packing."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

_PACKINGS = (1, 2, 4, 8)
# GCC leaves out a struct's alignas where that equals one of these, and is its size: as in float2.
_UNSTATED = (2, 4, 8, 16)


class Placed(NamedTuple):
    offset: int
    size: int
    natural: int  # The alignment of its type.
    declared: int  # By alignas on the member itself, or 1.
    struct_size: int = 0  # Of its type or its elements, if that is a struct or a union.


def _rounded_up(value: int, step: int) -> int:
    return -(-value // step) * step


def _lowered(alignment: int, multiple: int) -> int:
    """As much of `alignment` as an offset or size of `multiple` allows."""
    return min(alignment, multiple & -multiple) if multiple else alignment


def _explains(
    alignments: Sequence[int], members: Sequence[Placed], size: int, declared: int
) -> bool:
    end = 0
    for member, alignment in zip(members, alignments, strict=True):
        if member.offset != _rounded_up(end, alignment):
            return False
        end = member.offset + member.size
    return size == _rounded_up(end, max([declared, *alignments]))


def _with_unstated(
    usual: list[int], members: Sequence[Placed], size: int, declared: int
) -> list[int]:
    """Raises the fewest that account for the padding."""
    sizes = sorted({m.struct_size for m in members if m.struct_size in _UNSTATED})
    for count in range(len(sizes) + 1):
        for chosen in itertools.combinations(sizes, count):
            raised = [
                max(alignment, member.struct_size)
                if member.struct_size in chosen and member.offset % member.struct_size == 0
                else alignment
                for member, alignment in zip(members, usual, strict=True)
            ]
            if _explains(raised, members, size, declared):
                return raised
    return usual


def of_struct(
    alignments: Sequence[int], members: Sequence[Placed], size: int, declared: int
) -> int:
    alignment = _lowered(max([declared, *alignments]), size)
    end = max((member.offset + member.size for member in members), default=0)
    return size if size in _UNSTATED and _rounded_up(end, alignment) < size else alignment


def of_members(members: Sequence[Placed], size: int, declared: int) -> list[int]:
    """For a struct of `size` bytes, whose own alignas is `declared`, or 1.

    Where the offsets show packing, the tightest that explains them is taken: any other would
    promise an alignment that the compiler may not give.
    """
    usual = [max(member.natural, member.declared) for member in members]
    allowed = [
        _lowered(_lowered(alignment, member.offset), size)
        for member, alignment in zip(members, usual, strict=True)
    ]
    if allowed == usual:
        return _with_unstated(usual, members, size, declared)
    for packing in _PACKINGS:
        by_attribute = [max(min(member.natural, packing), member.declared) for member in members]
        by_pragma = [min(alignment, packing) for alignment in usual]
        for alignments in (by_attribute, by_pragma):
            if _explains(alignments, members, size, declared):
                return alignments
    # Only some members are packed.
    return [
        most if most == alignment else min(member.declared, most)
        for member, alignment, most in zip(members, usual, allowed, strict=True)
    ]
