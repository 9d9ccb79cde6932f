"""Which of a unit's functions calls which, and what each may assume of the other."""

import itertools
from collections.abc import Iterator, Mapping

from warpforge._backends.vortex.divergence import flow, isa, order
from warpforge._backends.vortex.divergence.listing import SYMBOL, Function, Statement, Unit

ENTRY = "kernel_body"
OVERFLOW = "__wf_stack_overflow"
_MOST_STATEMENTS = 500_000
_SAVED_BYTES = 24  # The most that the pass saves at a call.
_LIBRARY_BYTES = 256  # Allowed for a function that cannot be seen, such as libgcc's.
_NOT_FOLLOWED = {"setjmp", "_setjmp", "longjmp", "_longjmp"}
_ONLY_DESCRIBE = {".type", ".size", ".globl", ".global", ".weak", ".local", ".hidden", ".set"}
_ONLY_DESCRIBE |= {".protected", ".section", ".string", ".asciz", ".ascii", ".addrsig_sym", ".file"}


class CallGraph:
    def __init__(self, unit: Unit) -> None:
        self._aliases = unit.aliases
        self._bodies = {
            part.name: flow.normalise(part.body, unit.macros)
            for part in unit.parts
            if isinstance(part, Function)
        }
        sections = (part.section for part in unit.parts if isinstance(part, Statement))
        if ENTRY not in self._bodies or any(name.startswith(".gnu.lto") for name in sections):
            raise Statement("").refusal(
                f"the compiler did not write {ENTRY} as plain assembly: leave out -flto"
            )
        self._callees = {
            name: [called for each in body if (called := self._defined(each))]
            for name, body in self._bodies.items()
        }
        self._groups = order.components(list(self._bodies), self._callees.__getitem__)
        self._recursive = {
            name for group in self._groups for name in group if set(group) & {*self._callees[name]}
        }
        self._pointed_at = {self._resolved(name) for name in self._mentioned(unit)}
        self._gathering = self._with_callers(
            {name for name, body in self._bodies.items() if any(map(flow.gather, body))}
        )
        # A core has one reservation, so a lane's `lr` and `sc` must have no other's between them.
        self._reserving = {
            name
            for name, body in self._bodies.items()
            if any(each.op.startswith("lr.") for each in body)
        }
        self._check()
        self._stack_bytes = self._measure_stacks()
        self._copies = itertools.count()
        self.flows = {name: flow.build(self._written(name)) for name in self._bodies}
        self._uniform: dict[str, frozenset[str]] = {}
        self._use_mask: set[str] = set()
        self._spoil_mask: set[str] | None = None

    def callers_first(self) -> list[str]:
        return [name for group in self._groups for name in group]

    def uniform_at_entry(self, name: str) -> frozenset[str]:
        """It is asked once `learn` has been told of all the function's callers."""
        if name in self._recursive or name in self._pointed_at:
            return isa.SET_FOR_A_WARP
        if name == ENTRY:
            return isa.SET_FOR_A_WARP | {"a0"}
        return isa.SET_FOR_A_WARP | self._uniform.get(name, frozenset())

    def learn(self, passed: Mapping[str, frozenset[str]], uses_mask: bool, caller: str) -> None:
        for called, uniform in passed.items():
            name = self._resolved(called)
            self._uniform[name] = self._uniform.get(name, uniform) & uniform
        if uses_mask:
            self._use_mask.add(caller)

    def stack_check(self, name: str) -> int | None:
        """The bytes that must be free on entry, for a function whose depth only the run shows."""
        unbounded = name in self._recursive or name in self._pointed_at
        return self._stack_bytes[name] if unbounded and OVERFLOW in self._bodies else None

    def lane_by_lane(self, call: Statement) -> bool:
        name = self._defined(call)
        return name is None or name in self._reserving

    def spoils_mask(self, call: Statement) -> bool:
        """Whether a call may change the register MASK. It is asked once all has been learnt."""
        if self._spoil_mask is None:
            self._spoil_mask = self._with_callers(
                self._use_mask
                | {
                    name
                    for name, body in self._bodies.items()
                    if any(
                        flow.callee(each) is not None and self.lane_by_lane(each) for each in body
                    )
                }
            )
        return self.lane_by_lane(call) or self._defined(call) in self._spoil_mask

    def _resolved(self, name: str) -> str:
        for _ in self._aliases:
            if name not in self._aliases:
                break
            name = self._aliases[name]
        return name

    def _defined(self, statement: Statement) -> str | None:
        called = flow.callee(statement)
        return name if called and (name := self._resolved(called)) in self._bodies else None

    def _mentioned(self, unit: Unit) -> Iterator[str]:
        """Symbols used otherwise than in a direct call by the compiler's code."""
        outside = [part for part in unit.parts if isinstance(part, Statement)]
        inside = [each for body in self._bodies.values() for each in body if not flow.callee(each)]
        for statement in (*outside, *inside):
            describes = statement.section.startswith(".debug") or statement.op in _ONLY_DESCRIBE
            if not describes:
                yield from isa.symbols(statement)

    def _with_callers(self, names: set[str]) -> set[str]:
        for group in reversed(self._groups):
            if any(name in names or names.intersection(self._callees[name]) for name in group):
                names.update(group)
        return names

    def _check(self) -> None:
        has_pointers = not self._pointed_at.isdisjoint(self._bodies)
        for name, body in self._bodies.items():
            for statement in body:
                called = flow.callee(statement)
                foreign = called and not self._defined(statement)
                if foreign and called in _NOT_FOLLOWED:
                    raise statement.refusal(f"a kernel cannot call {called}: return a status")
                # A library does not keep to the reserved registers. Names with __ are libgcc's.
                if foreign and has_pointers and not str(called).startswith("__"):
                    raise statement.refusal(
                        f"{called} is not defined here, and could call back through a function "
                        "pointer: define it in the kernel's source"
                    )
                if statement.op.startswith("lr.") and (name == ENTRY or name in self._gathering):
                    raise statement.refusal(
                        "a compare-and-swap must run one lane at a time: "
                        "put it in a __noinline__ function that has no barrier"
                    )
        for name in filter(self._gathering.__contains__, self._bodies):
            # The first line that the compiler names in a function is that of its head.
            head = next((s for s in self._bodies[name] if s.op == ".loc"), self._bodies[name][0])
            if name in self._recursive:
                raise head.refusal(
                    "this function is recursive and reaches a barrier: make it a loop or a template"
                )
            if name in self._pointed_at:
                raise head.refusal(
                    "this function reaches a barrier, so it cannot be virtual or have its address "
                    "taken: call it by name"
                )

    def _measure_stacks(self) -> dict[str, int]:
        """Each function's frame with those below it, leaving out the calls that close a cycle."""
        needed: dict[str, int] = {}
        for group in reversed(self._groups):
            below = {}
            for name in group:
                body = self._bodies[name]
                offsets = (each.operands[0] for each in body if each.op == ".cfi_def_cfa_offset")
                calls = [
                    _SAVED_BYTES + needed.get(self._defined(each) or "", _LIBRARY_BYTES)
                    for each in body
                    if flow.callee(each) is not None and not flow.is_mark(each)
                ]
                below[name] = max((isa.number(n) or 0 for n in offsets), default=0)
                below[name] += max(calls, default=0)
            needed.update(below)
        if needed[ENTRY] > isa.STACK_BYTES:
            raise Statement("").refusal(
                f"with what it calls, it needs {needed[ENTRY]} bytes of stack, and a thread "
                f"has {isa.STACK_BYTES}: keep large arrays in a buffer"
            )
        return needed

    def _written(self, name: str) -> list[Statement]:
        if name == ENTRY or name not in self._gathering:
            return self._spliced(name)
        # Only its copies run. What describes it stays, around an instruction that is illegal.
        head, *body = self._bodies[name]
        first = next(each for each in body if each.is_instruction)
        kept = (each for each in body if each is first or not each.is_instruction)
        return [head, *(each.changed("unimp") if each is first else each for each in kept)]

    def _spliced(self, name: str) -> list[Statement]:
        """A body, with a copy of each callee that reaches a barrier in place of its call.

        A lane at a barrier waits for lanes anywhere in the kernel, so all must be in one function.
        """
        body = []
        for statement in self._bodies[name]:
            called = self._defined(statement)
            if called is None or called not in self._gathering:
                body.append(statement)
            elif statement.op == "tail":
                body += self._copy(called, returns=True)
            else:
                body += self._copy(called, returns=False)
            if len(body) > _MOST_STATEMENTS:
                raise statement.refusal(f"{name} reaches too many barriers: use loops")
        return body

    def _copy(self, name: str, *, returns: bool) -> list[Statement]:
        """The instructions and labels alone. To a debugger, they are part of the call's line."""
        head, *body = self._spliced(name)
        end = f".Lwf_copy{next(self._copies)}"
        labels = {each.label: f"{end}_{n}" for n, each in enumerate(body) if each.label}
        copy = []
        for statement in body:
            if statement.label:
                copy.append(statement.relabelled(labels[statement.label]))
            elif statement.op == "ret" and not returns:
                copy.append(statement.changed("j", end))
            elif statement.op == "tail" and not returns:
                copy += [
                    statement.changed("call", *statement.operands),
                    statement.changed("j", end),
                ]
            elif statement.is_instruction or statement.op == ".option":
                operands = (
                    SYMBOL.sub(lambda found: labels.get(found[0], found[0]), operand)
                    for operand in statement.operands
                )
                copy.append(statement.changed(statement.op, *operands))
        return [*copy, head.relabelled(end)]
