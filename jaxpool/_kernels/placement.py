"""Writes values at given indices, and reads them back: unpooling and its transpose."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._geometry.regions import INT32_LIMIT
from jaxpool._geometry.spans import Resized, output_shape
from jaxpool._kernels.primitive import linear
from jaxpool._kernels.taps import label
from jaxpool._kernels.target import Target


def place(x: Array, indices: Array, spans: Sequence[Resized]) -> Array:
    """Each value at its flat index over the spans' outputs. Of equal indices the last counts."""
    dims, shape = [span.dim for span in spans], output_shape(x.shape, tuple(spans))
    cells, first, small_shape = math.prod(span.out for span in spans), dims[0], x.shape
    together = range(first, first + len(dims))

    def merged(array: Array) -> Array:
        return lax.collapse(jnp.moveaxis(array, dims, together), first, together.stop)

    def parted(array: Array, shape: tuple[Any, ...]) -> Array:
        lengths = [size for dim, size in enumerate(shape) if dim not in dims]
        lengths[first:first] = [shape[dim] for dim in dims]
        return jnp.moveaxis(array.reshape(lengths), together, dims)

    def write(target: Target, x: Array, indices: Array) -> list[Array]:
        slots = _slots(target, merged(indices), first, cells)
        # Only XLA:CPU writes in order. Elsewhere the duplicates that lose are dropped first.
        if not target.cpu:
            slots = slots._replace(indices=jnp.where(slots.is_last(), slots.indices, -1))
        return [parted(slots.scatter(lax.scatter, merged(x)), shape)]

    def read(target: Target, cotangent: Array, indices: Array) -> list[Array]:
        slots = _slots(target, merged(indices), first, cells)
        values = jnp.where(slots.is_last(), slots.gather(merged(cotangent)), 0)
        return [parted(values, small_shape)]

    return linear("place", write, (shape, x.dtype), read, x, indices)


class _Slots(NamedTuple):
    """Indices along `dim` into a table that has `cells` there."""

    indices: Array
    dim: int
    cells: int

    @property
    def table_shape(self) -> tuple[Any, ...]:
        return *self.indices.shape[: self.dim], self.cells, *self.indices.shape[self.dim + 1 :]

    @property
    def _others(self) -> tuple[int, ...]:
        return tuple(dim for dim in range(self.indices.ndim) if dim != self.dim)

    def in_range(self) -> Array:
        return (self.indices >= 0) & (self.indices < self.cells)

    def is_last(self) -> Array:
        """Whether each index is in range, and no later one equals it."""
        order = lax.broadcasted_iota(np.int32, self.indices.shape, self.dim)
        return (self.gather(self.scatter(lax.scatter_max, order)) == order) & self.in_range()

    def scatter(self, scatter: Any, values: Array) -> Array:
        dim, values = (self.dim,), values.reshape(self.indices.shape)
        numbers = lax.ScatterDimensionNumbers((), dim, dim, self._others, self._others)
        zeros = jnp.zeros(self.table_shape, values.dtype)
        return scatter(zeros, self.indices[..., None], values, numbers, mode="drop")

    def gather(self, table: Array) -> Array:
        dim, table = (self.dim,), table.reshape(self.table_shape)
        numbers = lax.GatherDimensionNumbers((), dim, dim, self._others, self._others)
        return lax.gather(table, self.indices[..., None], numbers, (1,) * table.ndim, mode="clip")


def _slots(target: Target, indices: Array, dim: int, cells: int) -> _Slots:
    """XLA:CPU scatters and gathers twice as fast if the table has a single axis."""
    slots = _Slots(indices, dim, cells)
    sizes = math.prod(slots.table_shape), indices.size
    if not target.tuned or not all(isinstance(n, int) and n <= INT32_LIMIT for n in sizes):
        return slots
    coordinates = [lax.broadcasted_iota(np.int32, indices.shape, d) for d in range(indices.ndim)]
    coordinates[dim] = indices
    flat = jnp.where(slots.in_range(), label(slots.table_shape, coordinates, np.int32), -1)
    return _Slots(flat.ravel(), 0, sizes[0])
