"""Passes over whole axes on a CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._backends import reduce_window, slices
from jaxpool._backends.arithmetic import Elementwise, Op, identity, scaled, ties
from jaxpool._backends.cpu.loops import along_last_axis, in_one_loop
from jaxpool._backends.cpu.ordering import best_of
from jaxpool._backends.fused.stages import WholeAxisPasses
from jaxpool._backends.plan import are_neighbours, has_long_rows, row_length
from jaxpool._geometry.sizes import ceil_div
from jaxpool._geometry.spans import Sliding, input_shape, output_shape

# The rows that one fold may combine, best first: few passes, yet few streams to prefetch.
_FOLDS = (8, 7, 9, 10, 6, 11, 12, 13, 5, 4)
# A running sum loses digits as it grows, so a longer axis is folded first.
_LONGEST_RUN = 4096


@dataclass(frozen=True)
class CpuWholeAxisPasses(WholeAxisPasses):
    def reduce(self, x: Array, op: Op) -> Array:
        cells, dim = math.prod(span.size for span in self.spans), self.spans[-1].dim
        evenly = has_long_rows(x.shape, dim) and cells % _folds(cells) == 0
        folds = evenly or jnp.issubdtype(x.dtype, jnp.integer)
        return self._reduced(x, op) if folds else super().reduce(x, op)

    def add(self, x: Array, dtype: DTypeLike, finish: Elementwise) -> Array:
        return finish(self._reduced(x.astype(dtype), "add"))

    def reduce_with_winner(self, x: Array, op: Op) -> tuple[Array, Array]:
        """Two passes that vectorize. XLA could round `x` differently for each, so it is stored."""
        x = self.backend.materialize(x)
        best = self.reduce(x, op)
        stage, (cells, bests) = self._merged(x, best)
        last = math.prod(span.size for span in self.spans) - 1
        numbers = jnp.where(ties(cells, bests), stage._tap_numbers(cells.ndim), last)
        return best, stage._reduced(numbers, "min").reshape(best.shape)

    def transpose(
        self, cotangent: Array, winner: Array | None, dtype: DTypeLike, scale: Array | None = None
    ) -> Array:
        if winner is None or self.backend.sharded:
            return super().transpose(cotangent, winner, dtype, scale)
        stage, (values, won) = self._merged(scaled(cotangent, scale), winner)
        cells = WholeAxisPasses.transpose(stage, values, won, dtype)
        return in_one_loop(self.backend, cells)[0].reshape(input_shape(winner.shape, self.spans))

    def add_terms(self, terms: Array) -> Array:
        return self.add(terms, terms.dtype, jnp.asarray)

    def _merged(self, *arrays: Array) -> tuple[Self, Sequence[Array]]:
        """Makes neighbouring axes one, so that a loop runs over all their cells."""
        first, last = self.spans[0].dim, self.spans[-1].dim
        if self.backend.sharded or not are_neighbours(self.spans):
            return self, arrays
        cells = math.prod(span.size for span in self.spans)
        stage = replace(self, spans=(Sliding(first, cells, 1, cells),))
        return stage, [lax.collapse(x, first, last + 1) for x in arrays]

    def _reduced(self, x: Array, op: Op) -> Array:
        """XLA:CPU's own `reduce` would store its operand, and take integers one at a time."""
        if self.backend.sharded:
            return reduce_window.reduce_windows(x, self.spans, op)
        shape = output_shape(x.shape, self.spans)
        stage, (x,) = self._merged(x)
        for dim in (span.dim for span in stage.spans):
            is_last = row_length(x.shape, dim) == 1
            while x.shape[dim] > (_LONGEST_RUN if is_last else 1):
                x = self._fold(x, dim, op)
            if x.shape[dim] > 1:
                total = self.backend.materialize(along_last_axis(lax.collapse(x, dim), op))
                x = lax.expand_dims(total, range(dim, x.ndim))
        return x.reshape(shape)

    def _fold(self, x: Array, dim: int, op: Op) -> Array:
        width = ceil_div(x.shape[dim], _folds(x.shape[dim]))
        shape, taps = (*x.shape[:dim], width, *x.shape[dim + 1 :]), ceil_div(x.shape[dim], width)
        if has_long_rows(x.shape, dim):
            x, fold = lax.collapse(x, dim + 1), Sliding(dim, x.shape[dim], width, taps, taps)
        else:
            width, x = math.prod(shape[dim:]), lax.collapse(x, dim)
            fold = Sliding(dim, x.shape[dim], width, taps, dilation=width)
        parts = slices.read(x, [fold], jnp.asarray, identity(op, x.dtype))
        folded = reduce(lax.add, parts) if op == "add" else best_of(parts, op)
        return in_one_loop(self.backend, folded)[0].reshape(shape)


def _folds(size: int) -> int:
    """A fold that leaves rows over must pad them, which halves its speed."""
    return next((count for count in _FOLDS if size % count == 0), _FOLDS[0])
