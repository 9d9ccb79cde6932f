"""Makes a stock RISC-V compiler's control flow right for a warp, whose lanes share one PC.

The blocks of a function are put in one order. Where lanes disagree, the warp runs those bound for
the earliest block, and the others wait, each with a ticket that names its own. They are woken when
the warp gets there. This needs only `pred` and `tmc`. It leaves `split` and `join` alone: a join
must name exactly the top of a stack, which a loop or a `goto` makes unknowable in advance.

    listing     the text, as functions and statements
    isa         what an instruction does
    flow        a function's blocks
    calls       which function calls which, and how
    order       the order of the blocks
    uniformity  what a block leaves the same in all lanes
    lanes       what is known of the lanes at one point
    schedule    where lanes wait, and which branches are the same for all
    emit        the new text
    errata      instructions to avoid
"""

from warpforge._backends.vortex.divergence import calls, emit, isa, listing, schedule

# A library keeps none of the reserved registers, so it may link only to functions that need none.
_EXPORTED = {calls.ENTRY, "memcpy", "memmove", "memset", "memcmp"}


def flags(is_clang: bool) -> list[str]:
    """The options with which the compiler must write the assembly that `rewrite` is given."""
    both = ["-fno-jump-tables", "-fno-optimize-sibling-calls", "-mno-save-restore"]
    if is_clang:
        reserved = [f"-ffixed-x{isa.REGISTERS.index(name)}" for name in isa.RESERVED]
        return [*both, *reserved, "-mno-outline"]
    return [
        *both,
        *(f"-ffixed-{name}" for name in isa.RESERVED),
        "-fno-reorder-blocks-and-partition",
        # Views count the instructions between two `.loc`, and the assembler checks them.
        "-gno-variable-location-views",
    ]


def _exports(statement: listing.Statement, names: set[str]) -> bool:
    return statement.op in (".globl", ".global", ".weak") and statement.operands[0] in names


def rewrite(assembly: str, xlen: int) -> str:
    """One unit's assembly, with every function fit to run under any mask, and to return with it.

    Raises VortexError, with the source line, for what cannot be made right.
    """
    unit = listing.parse(assembly)
    graph = calls.CallGraph(unit)
    plans: dict[str, schedule.Plan] = {}
    for name in graph.callers_first():
        plans[name] = plan = schedule.Plan(graph.flows[name], graph.uniform_at_entry(name), xlen)
        graph.learn(plan.uniform_arguments, plan.uses_mask, name)
    private = {*plans, *unit.aliases} - _EXPORTED
    return "".join(
        emit.function(plans[part.name], graph, xlen, number)
        if isinstance(part, listing.Function)
        else part.text + "\n"
        for number, part in enumerate(unit.parts)
        if isinstance(part, listing.Function) or not _exports(part, private)
    )
