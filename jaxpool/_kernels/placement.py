"""Writes values at given indices, and reads them back: unpooling and its transpose."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._geometry.spans import Resized, output_shape
from jaxpool._kernels.primitive import Kernel
from jaxpool._kernels.target import Target


def place(x: Array, indices: Array, spans: Sequence[Resized]) -> Array:
    """Each value at its flat index over the spans' outputs. Of equal indices the last counts."""
    dims, shape = [span.dim for span in spans], output_shape(x.shape, tuple(spans))
    cells, first, small_shape = math.prod(span.out for span in spans), dims[0], x.shape
    together = range(first, first + len(dims))

    def merged(array: Array) -> Array:
        return lax.collapse(jnp.moveaxis(array, dims, together), first, together.stop)

    def parted(array: Array, shape: tuple[Any, ...]) -> Array:
        lengths = (*array.shape[:first], *(shape[dim] for dim in dims), *array.shape[first + 1 :])
        return jnp.moveaxis(array.reshape(lengths), together, dims)

    def write(target: Target, x: Array, indices: Array) -> list[Array]:
        where = merged(indices)
        # Only XLA:CPU writes in order. Elsewhere the duplicates that lose are dropped first.
        if not target.cpu:
            where = jnp.where(_is_last(where, first, cells), where, -1)
        return [parted(_scatter(lax.scatter, merged(x), where, first, cells), shape)]

    def read(target: Target, cotangent: Array, indices: Array) -> list[Array]:
        where = merged(indices)
        values = jnp.where(
            _is_last(where, first, cells), _gather(merged(cotangent), where, first), 0
        )
        return [parted(values, small_shape)]

    def forward(x: Array, indices: Array) -> Array:
        return Kernel("place", write, [(shape, x.dtype)], transpose=backward)(x, indices)[0]

    def backward(x: Array, indices: Array) -> Array:
        return Kernel("read_back", read, [(small_shape, x.dtype)], transpose=forward)(x, indices)[0]

    return forward(x, indices)


def _is_last(indices: Array, dim: int, cells: int) -> Array:
    """Whether each index is in range, and no later one equals it."""
    order = lax.broadcasted_iota(np.int32, indices.shape, dim)
    last = _gather(_scatter(lax.scatter_max, order, indices, dim, cells), indices, dim)
    return (last == order) & (indices >= 0) & (indices < cells)


def _scatter(scatter: Any, values: Array, indices: Array, dim: int, cells: int) -> Array:
    others = tuple(d for d in range(values.ndim) if d != dim)
    numbers = lax.ScatterDimensionNumbers((), (dim,), (dim,), others, others)
    zeros = jnp.zeros((*values.shape[:dim], cells, *values.shape[dim + 1 :]), values.dtype)
    return scatter(zeros, indices[..., None], values, numbers, mode="drop")


def _gather(table: Array, indices: Array, dim: int) -> Array:
    others = tuple(d for d in range(table.ndim) if d != dim)
    numbers = lax.GatherDimensionNumbers((), (dim,), (dim,), others, others)
    return lax.gather(table, indices[..., None], numbers, (1,) * table.ndim, mode="clip")
