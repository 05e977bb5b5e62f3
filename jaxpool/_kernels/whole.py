"""The stage for a single window that holds whole axes."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._geometry.regions import check_indexable
from jaxpool._geometry.spans import Sliding, ceil_div, input_shape, output_shape
from jaxpool._kernels import native, slices
from jaxpool._kernels.reductions import (
    COMBINE,
    Elementwise,
    Op,
    identity,
    order_keys,
    scaled,
    ties_with,
)
from jaxpool._kernels.taps import along, label
from jaxpool._kernels.target import Target
from jaxpool._kernels.unrolled import has_long_rows

_FOLDS = 8


@dataclass(frozen=True)
class Whole:
    """Has the methods of `Unrolled`. Each span's window is exactly its axis."""

    spans: tuple[Sliding, ...]

    winner_dtype = np.int32

    def reduce(self, target: Target, x: Array, op: Op) -> Array:
        if not target.cpu:
            return native.reduce_windows(x, self.spans, op)
        encode, decode, _ = order_keys(op, x.dtype)
        return target.seal(decode(self._folded(target, encode(x), op, 1)))

    def add(self, target: Target, x: Array, dtype: Any, finish: Elementwise) -> Array:
        if jnp.issubdtype(dtype, jnp.integer):
            return finish(self._folded(target, x.astype(dtype), "add", 1))
        # XLA:CPU's own float sum is fast, but it stores its operand. One fold takes in a cast or a
        # mask first, which pays unless the fold's rows are very short.
        cells = math.prod(span.size for span in self.spans)
        folds = has_long_rows(x.shape, self.spans[-1].dim) or cells >= _FOLDS * 32
        most_left = cells - 1 if folds else cells
        return finish(self._folded(target, x.astype(dtype), "add", most_left))

    def winner(self, target: Target, x: Array, best: Array, op: Op) -> Array:
        ties = ties_with(best, op, target.cpu)(x)
        last = math.prod(span.size for span in self.spans) - 1
        return self._folded(target, jnp.where(ties, self._labels(x.ndim), last), "min", 1)

    def pick(self, target: Target, x: Array, winner: Array) -> Array:
        chosen = jnp.where(winner == self._labels(x.ndim), x, jnp.zeros_like(x))
        if x.dtype == np.bool_:
            return self.reduce(target, chosen, "max")
        return self.add(target, chosen, x.dtype, lambda total: total)

    def spread(
        self,
        target: Target,
        cotangent: Array,
        winner: Array | None,
        dtype: Any,
        scale: Array | None = None,
    ) -> Array:
        cotangent = scaled(cotangent, scale).astype(dtype)
        if winner is None:
            return jnp.broadcast_to(cotangent, input_shape(cotangent.shape, self.spans))
        return jnp.where(winner == self._labels(cotangent.ndim), cotangent, 0)

    def _labels(self, ndim: int) -> Array:
        sizes = tuple(span.size for span in self.spans)
        check_indexable(sizes)
        cells = [along(lax.iota(np.int32, span.size), span.dim, ndim) for span in self.spans]
        return label(sizes, cells, self.winner_dtype)

    def _folded(self, target: Target, x: Array, op: Op, most_left: int) -> Array:
        """Folds the axes onto themselves until `most_left` cells remain, and reduces those.

        XLA:CPU reduces integers one at a time, but vectorizes a fold.
        """
        if not target.tuned:
            return native.reduce_windows(x, self.spans, op)
        shape, dims = output_shape(x.shape, self.spans), [span.dim for span in self.spans]
        if dims[-1] - dims[0] == len(dims) - 1:
            x, dims = lax.collapse(x, dims[0], dims[-1] + 1), dims[:1]
        for dim in dims:
            while x.shape[dim] > 1 and math.prod(x.shape[d] for d in dims) > most_left:
                x = _fold(target, x, dim, op)
        return lax.reduce(x, identity(op, x.dtype), COMBINE[op], dims).reshape(shape)


def _fold(target: Target, x: Array, dim: int, op: Op) -> Array:
    width = ceil_div(x.shape[dim], _FOLDS)
    shape, taps = (*x.shape[:dim], width, *x.shape[dim + 1 :]), ceil_div(x.shape[dim], width)
    if not has_long_rows(x.shape, dim):
        width, x = math.prod(shape[dim:]), lax.collapse(x, dim)
    fold = Sliding(dim, x.shape[dim], width, taps, dilation=width)
    parts = slices.read(x, [fold], jnp.asarray, identity(op, x.dtype))
    return target.seal(reduce(COMBINE[op], parts)).reshape(shape)
