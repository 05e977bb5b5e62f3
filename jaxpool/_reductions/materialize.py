"""`Backend.materialize`, for code that runs before the back end is known."""

from dataclasses import dataclass

from jax import Array, ShapeDtypeStruct

from jaxpool._backends.base import Backend
from jaxpool._backends.kernel import Kernel


@dataclass(frozen=True)
class _Materialize(Kernel):
    def results(self, x: Array) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(x.shape, x.dtype)

    def run(self, backend: Backend, x: Array) -> Array:
        return backend.materialize(x)

    def jvp(self, x: Array, tangent: Array) -> tuple[Array, Array]:
        return self(x), tangent


materialize = _Materialize()
