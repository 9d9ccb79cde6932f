"""A kernel as the user holds it, and what a launch of it gives."""

from dataclasses import dataclass, field

from warpforge._backends.vortex.program import Argument, Program


class Kernel:
    """From `compile` or `load`. Each has its own copy of the source's `__device__` variables."""

    def __init__(self, program: Program, elf: bytes) -> None:
        self._program, self._elf = program, elf
        self._start, self._end = (
            int.from_bytes(program.image[at : at + 8], "little") for at in (0, 8)
        )
        # From here on it is writable, with the gaps: start-up code may clear across them.
        self._variables = min((address for address, _ in program.writable), default=self._end)

    @property
    def name(self) -> str:
        return self._program.name

    @property
    def arguments(self) -> tuple[Argument, ...]:
        """Each one's name, offset, size, alignment and whether it is a pointer."""
        return self._program.layout.arguments

    def __repr__(self) -> str:
        return f"<Vortex kernel {self.name}({', '.join(each.name for each in self.arguments)})>"


@dataclass(frozen=True)
class Result:
    """A launch that has ended. What the device does not count is absent from the dicts."""

    cycles: int  # Of the core that took longest.
    instructions: int  # Of all cores.
    wall_ns: int  # How long the simulator took, which says nothing of the device.
    counters: dict[str, int] = field(repr=False)
    cores: tuple[dict[str, int], ...] = field(repr=False)
    dump: str = field(repr=False)  # What Vortex's own vx_dump_perf printed.
