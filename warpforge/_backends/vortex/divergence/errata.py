"""Instructions that a Vortex gets wrong, and others with the same meaning."""

from warpforge._backends.vortex.divergence import isa
from warpforge._backends.vortex.divergence.listing import Statement

_LONGEST_SAFE_SHIFT = 31


def is_faulty(instruction: int) -> bool:
    """Of code that cannot be rewritten, such as a library's."""
    return instruction & 0xFE00_707F == 0x4200_5013


def avoided(statement: Statement) -> list[Statement]:
    """SimX at 31e4765d runs an `srai` by 32 or more as `srli`, so it is done in steps."""
    if statement.op not in ("srai", "sra") or len(statement.operands) != 3:
        return [statement]
    into, source, amount = statement.operands
    left = isa.number(amount) or 0
    if not _LONGEST_SAFE_SHIFT < left < 64:
        return [statement]
    steps = []
    while left:
        step = min(left, _LONGEST_SAFE_SHIFT)
        steps.append(statement.changed("srai", into, source, str(step)))
        source, left = into, left - step
    return steps
