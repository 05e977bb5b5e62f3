"""The stage for a single window that holds whole axes."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._geometry.spans import Sliding, ceil_div, output_shape
from jaxpool._kernels import native, slices
from jaxpool._kernels.reductions import (
    COMBINE,
    Elementwise,
    Op,
    as_bits,
    bits_tie_with,
    identity,
    order_keys,
    ties_with,
)
from jaxpool._kernels.taps import along, label
from jaxpool._kernels.target import Target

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
        return target.seal(decode(self._reduce_integers(target, encode(x), op)))

    def add(self, target: Target, x: Array, dtype: Any, finish: Elementwise) -> Array:
        if jnp.issubdtype(dtype, jnp.integer):
            return finish(self._reduce_integers(target, x.astype(dtype), "add"))
        return finish(native.reduce_windows(x.astype(dtype), self.spans, "add"))

    def winner(self, target: Target, x: Array, best: Array, op: Op) -> Array:
        ties = bits_tie_with(best)(as_bits(x)) if target.cpu else ties_with(best)(x)
        last = math.prod(span.size for span in self.spans) - 1
        return self._reduce_integers(target, jnp.where(ties, self._labels(x.ndim), last), "min")

    def pick(self, target: Target, x: Array, winner: Array) -> Array:
        chosen = jnp.where(winner == self._labels(x.ndim), x, jnp.zeros_like(x))
        if x.dtype == np.bool_:
            return self.reduce(target, chosen, "max")
        return self.add(target, chosen, x.dtype, lambda total: total)

    def spread(self, target: Target, cotangent: Array, winner: Array | None, dtype: Any) -> Array:
        labels, cotangent = self._labels(cotangent.ndim), cotangent.astype(dtype)
        if winner is None:
            return jnp.broadcast_arrays(cotangent, labels)[0]
        return jnp.where(winner == labels, cotangent, 0)

    def _labels(self, ndim: int) -> Array:
        cells = [along(lax.iota(np.int32, span.size), span.dim, ndim) for span in self.spans]
        return label([span.size for span in self.spans], cells, self.winner_dtype)

    def _reduce_integers(self, target: Target, x: Array, op: Op) -> Array:
        """XLA:CPU reduces integers one at a time; folding an axis onto itself vectorizes."""
        if not target.tuned:
            return native.reduce_windows(x, self.spans, op)
        shape, dims = output_shape(x.shape, self.spans), [span.dim for span in self.spans]
        if dims[-1] - dims[0] == len(dims) - 1:
            x, dims = lax.collapse(x, dims[0], dims[-1] + 1), dims[:1]
        fill = identity(op, x.dtype)
        for dim in dims:
            while (size := x.shape[dim]) > 1:
                width = ceil_div(size, _FOLDS)
                fold = Sliding(dim, size, width, ceil_div(size, width), dilation=width)
                x = target.seal(reduce(COMBINE[op], slices.read(x, [fold], jnp.asarray, fill)))
        return x.reshape(shape)
