"""Reduces the cells of each segment with a scatter, and spreads to them with a gather."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.arithmetic import Op, identity
from jaxpool._backends.base import Backend
from jaxpool._backends.taps import count_along, take_along
from jaxpool._backends.terms import Reduce, Term, Terms, only
from jaxpool._backends.trees import Tree
from jaxpool._geometry.limits import INT32_LIMIT
from jaxpool._geometry.sizes import ceil_div
from jaxpool._geometry.spans import Segments, output_shape

# A scatter adds one cell at a time. Over this many, float32 stays accurate to 1e-5.
_LONGEST_RUNNING_SUM = 1024
_SCATTERS: dict[Op, Callable[..., Array]] = {
    "add": lax.scatter_add,
    "max": lax.scatter_max,
    "min": lax.scatter_min,
}


@dataclass(frozen=True)
class SegmentTerms(Terms):
    backend: Backend
    segments: Segments

    def reduce(self, cells: Tree, op: Op, term: Term, *windows: Tree) -> Array:
        """A long axis is summed in stretches, each into its own copy of the segments."""
        span, terms = self.segments, self._terms(cells, term, windows)
        # The copies together are at most a sixteenth of the input.
        stretch = max(_LONGEST_RUNNING_SUM, 16 * span.out)
        rounds = op == "add" and jnp.issubdtype(terms.dtype, jnp.inexact)
        if not rounds or span.symbolic or span.size <= 2 * stretch:
            return self._scattered(op, terms, span)
        copies = ceil_div(span.size, stretch)
        first = count_along(span.size, span.dim, terms.ndim) // stretch * span.out
        ids = jnp.where(span.ids < span.out, span.ids + first, copies * span.out)
        sums = self._scattered(op, terms, replace(span, out=copies * span.out, ids=ids))
        shape = *sums.shape[: span.dim], copies, span.out, *sums.shape[span.dim + 1 :]
        return sums.reshape(shape).sum(span.dim, sums.dtype)

    def together(self, cells: Tree, function: Callable[[Reduce], Tree]) -> Tree:
        return function(partial(self.reduce, cells))

    def spread(self, cells: Tree, term: Term, *windows: Tree) -> Array:
        return only(self.segments.ids < self.segments.out, self._terms(cells, term, windows), 0)

    def _terms(self, cells: Tree, term: Term, windows: Tree) -> Array:
        """`term` of each cell and its own segment. It is arbitrary for a cell in none."""
        span = self.segments

        def at_cells(x: Array) -> Array:
            if x.shape[span.dim] == 1:
                return x
            return take_along(x, span.ids.clip(max=span.out - 1), span.dim, self.backend.rearranges)

        if windows and not self.backend.rearranges:
            # Where JAX differentiates this, the NaN of such a cell would come back in its gradient.
            cells = only(span.ids < span.out, cells, self.neutral)
        terms = term(cells, *jax.tree.map(at_cells, windows))
        return jnp.broadcast_to(terms, jnp.broadcast_shapes(terms.shape, span.ids.shape))

    def _scattered(self, op: Op, x: Array, span: Segments) -> Array:
        """Axes along which the ids are the same move as whole rows."""
        shape, front = output_shape(x.shape, [span]), x.shape[: span.dim]
        shared = [d for d, size in enumerate(front) if size != span.ids.shape[d]]
        if shared and self.backend.rearranges and not self.backend.gathers_rows(x.shape, span.dim):
            # With channels first, a copy that has rows is far faster than a scatter of each cell.
            behind = range(-len(shared), 0)
            x, ids = (jnp.moveaxis(array, shared, behind) for array in (x, span.ids))
            span = replace(span, dim=span.dim - len(shared), ids=ids)
            return jnp.moveaxis(self._scattered(op, x, span), behind, shared)
        slots = math.prod(front) * span.out
        in_rows = math.prod(span.ids.shape[span.dim + 1 :]) == 1 and isinstance(slots, int)
        if span.dim and self.backend.rearranges and in_rows and slots < INT32_LIMIT:
            # A scatter with batch axes is several times as slow as one into a single table.
            first = lax.iota(np.int32, math.prod(front)) * span.out
            first = first.reshape(*front, *[1] * (x.ndim - span.dim))
            ids = jnp.where(span.ids < span.out, span.ids + first, slots)
            x, ids = (lax.collapse(array, 0, span.dim + 1) for array in (x, ids))
            # Otherwise XLA:CPU copies the cells into the layout that it gives the scatter.
            x = self.backend.materialize(x)
            return self._scattered(op, x, Segments(0, len(x), slots, ids)).reshape(shape)
        rows = tuple(d for d in range(x.ndim) if d != span.dim and span.ids.shape[d] == 1)
        indexed = [d for d in range(x.ndim) if d not in rows]
        batch = tuple(d for d in indexed if d != span.dim)
        numbers = lax.ScatterDimensionNumbers(
            rows, (span.dim,), (span.dim,), batch, tuple(map(indexed.index, batch))
        )
        start = jnp.full_like(x, identity(op, x.dtype), shape=shape)
        return _SCATTERS[op](start, span.ids.squeeze(rows)[..., None], x, numbers, mode="drop")
