"""What every backend offers."""

from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import ArrayLike


class Backend(ABC):
    """Float32 operations on one device. Get one from `warpforge.backend`.

    A result stays on the device; `numpy.asarray` gives it on the host.
    """

    __module__ = "warpforge"
    name: str

    @abstractmethod
    def add(self, a: ArrayLike, b: ArrayLike) -> Any:
        """The elementwise sum of two arrays of one shape."""

    @abstractmethod
    def matmul(self, a: ArrayLike, b: ArrayLike) -> Any:
        """The product of an M x K and a K x N matrix."""

    def __repr__(self) -> str:
        return f"<warpforge.Backend {self.name}>"
