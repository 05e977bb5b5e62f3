"""Kernels that copy cells, some of them many times. A gradient sums the copies in float32."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from jaxpool._backends.arithmetic import accumulator, transpose_of
from jaxpool._backends.base import Backend
from jaxpool._backends.kernel import LinearKernel
from jaxpool._backends.taps import take_along
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.spans import Segments

_MOST_PLAIN_COPIES = 32


@dataclass(frozen=True)
class Copies(LinearKernel):
    def transposed(self, x: ShapeDtypeStruct) -> LinearKernel:
        return _Transposed(self, x.shape)

    def run_transposed(
        self, backend: Backend, cotangent: Array, shape: Shape, *constants: Array
    ) -> Array:
        return transpose_of(lambda x: self.run(backend, x, *constants), cotangent, shape)

    def inline(self, x: Array, *constants: Array) -> Array:
        return super().inline(x.astype(accumulator(x.dtype)), *constants).astype(x.dtype)


@dataclass(frozen=True)
class _Transposed(LinearKernel):
    kernel: Copies
    shape: Shape

    def results(self, cotangent: Array, *constants: Array) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(self.shape, cotangent.dtype)

    def run(self, backend: Backend, cotangent: Array, *constants: Array) -> Array:
        return self.kernel.run_transposed(backend, cotangent, self.shape, *constants)

    def transposed(self, x: ShapeDtypeStruct) -> LinearKernel:
        return self.kernel


def take(x: Array, cells: Array, dim: int, copies: Sequence[Array] = ()) -> Array:
    """`x` at these cells of axis `dim`, or at the nearest that exist. Other axes broadcast.

    Args:
        copies: For each cell, the positions that hold it and are read, or -1. If they are known,
            the gradient needs no scatter.
    """
    cells = jnp.expand_dims(cells, range(cells.ndim, x.ndim))
    shape = [m if n == 1 else n for n, m in zip(x.shape, cells.shape, strict=True)]
    shape[dim] = size = x.shape[dim]
    return _Take(dim, size)(jnp.broadcast_to(x, shape), cells.clip(0, size - 1), *copies)


@dataclass(frozen=True)
class _Take(Copies):
    dim: int
    size: int

    def results(self, x: Array, cells: Array, *_: Array) -> ShapeDtypeStruct:
        shape = *x.shape[: self.dim], cells.shape[self.dim], *x.shape[self.dim + 1 :]
        return ShapeDtypeStruct(shape, x.dtype)

    def run(self, backend: Backend, x: Array, cells: Array, *_: Array) -> Array:
        taken = take_along(x, cells, self.dim, backend.rearranges)
        return taken if backend.gathers_rows(x.shape, self.dim) else backend.materialize(taken)

    def run_transposed(
        self, backend: Backend, cotangent: Array, shape: Shape, *constants: Array
    ) -> Array:
        (cells, *copies), wide = constants, accumulator(cotangent.dtype)

        def from_copy(position: Array) -> Array:
            sent = take_along(cotangent, position.clip(0), self.dim, backend.rearranges)
            return jnp.where(position < 0, 0, sent.astype(wide))

        if copies:
            total = reduce(jnp.add, map(from_copy, copies))
        else:
            terms = backend.terms(Segments(self.dim, cells.shape[self.dim], self.size, cells), 0)
            total = terms.reduce(cotangent.astype(wide), "add", jnp.asarray)
        return backend.materialize(total.astype(cotangent.dtype))

    def jax_can_transpose(self, cells: Array, *_: Array) -> bool:
        """JAX would add all the copies of a cell one by one, and lose digits."""
        copies = cells.shape[self.dim] // self.size
        return not isinstance(copies, int) or copies <= _MOST_PLAIN_COPIES
