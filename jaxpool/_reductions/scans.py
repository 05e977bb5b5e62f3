"""Running sums and extremes of integers, from which options build their tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jax import Array, ShapeDtypeStruct

from jaxpool._backends.arithmetic import Op
from jaxpool._backends.base import Backend
from jaxpool._backends.kernel import Kernel


@dataclass(frozen=True)
class Running(Kernel):
    """`Backend.running`."""

    dim: int
    op: Op
    reverse: bool = False

    def results(self, x: Array) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(x.shape, x.dtype)

    def run(self, backend: Backend, x: Array) -> Array:
        return backend.running(x, self.dim, self.op, self.reverse)

    def batch(self, size: int, mapped: Sequence[bool], x: Array) -> Array:
        return replace(self, dim=self.dim + 1)(x)
