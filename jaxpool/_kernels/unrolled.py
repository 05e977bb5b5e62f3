"""The stage for small windows: one pass that reduces them, finds their winners, or spreads."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._geometry.regions import INT32_LIMIT
from jaxpool._geometry.spans import Binned, Sliding, input_shape, output_shape
from jaxpool._kernels import gathers, native, slices
from jaxpool._kernels.reductions import (
    COMBINE,
    Elementwise,
    Op,
    best_of,
    identity,
    is_float,
    order_keys,
    scaled,
    ties_with,
)
from jaxpool._kernels.taps import (
    NO_WINNER,
    Placed,
    along,
    every_tap,
    every_window,
    label,
    nearest_real_taps,
    weighted,
    where_occupied,
)
from jaxpool._kernels.target import Target

_VECTOR = 8
_MOST_PADDED_TAPS = 7
_LONGEST_PADDED_AXIS = 4096


def has_long_rows(shape: tuple[Any, ...], dim: int) -> bool:
    """Whether the axes behind `dim` hold enough cells to fill a vector register."""
    cells = math.prod(shape[dim + 1 :])
    return not isinstance(cells, int) or cells >= _VECTOR


@dataclass(frozen=True)
class Unrolled:
    """Windows so small that their taps are written out, on axes in ascending order."""

    spans: tuple[Placed, ...]

    winner_dtype = np.int8

    def reduce(self, target: Target, x: Array, op: Op) -> Array:
        """Max or min."""
        if not target.cpu and native.serves(self.spans):
            return native.reduce_windows(x, self._sliding, op)
        stage, flat = self.flatten(target, x)
        wide = is_float(x.dtype) and x.dtype.itemsize >= 4
        if wide and not stage._pads_each_tap(target, flat):
            best = best_of(stage.read(target, flat, op), op)
            best = where_occupied(best, stage.spans, identity(op, x.dtype))
        elif wide and stage._sliding[-1].stride > 1:
            # A strided loop often stays scalar, and there the keys cost more than they save.
            best = reduce(COMBINE[op], stage.read(target, flat, op))
        else:
            encode, decode, fill = order_keys(op, x.dtype)
            keys = reduce(COMBINE[op], stage.read(target, flat, op, encode, fill))
            best = decode(where_occupied(keys, stage.spans, fill))
        return target.seal(best).reshape(output_shape(x.shape, self.spans))

    def add(self, target: Target, x: Array, dtype: Any, finish: Elementwise) -> Array:
        """Sums in `dtype`, and applies `finish` in the same pass."""
        if not target.cpu and native.serves(self.spans):
            return finish(native.reduce_windows(x.astype(dtype), self._sliding, "add"))
        stage, flat = self.flatten(target, x)
        values = stage.read(target, flat, "add", lambda tap: tap.astype(dtype), np.zeros((), dtype))
        terms = zip(values, every_tap(self.spans), strict=True)
        windows = every_window(stage.spans, flat.ndim)
        total = reduce(
            lax.add, (weighted(value, self.spans, taps, windows) for value, taps in terms)
        )
        shape = output_shape(x.shape, self.spans)
        return target.seal(finish(total.reshape(shape)).reshape(total.shape)).reshape(shape)

    def winner(self, target: Target, x: Array, best: Array, op: Op) -> Array:
        """The number of the first tap that equals `best`."""
        stage, flat = self.flatten(target, x)
        flat_best = best.reshape(output_shape(flat.shape, stage.spans))
        # Read with the indices that `reduce` uses, the taps would be shared with it, and stored.
        values = stage.read(target, flat, op, index_dtype=np.uint32)
        hits = map(ties_with(flat_best, op, target.cpu), values)
        # Padding can tie only where every cell does, so it stands for the nearest real tap.
        real = [
            [along(tap, span.dim, flat.ndim) for tap in nearest_real_taps(span)]
            for span in stage.spans
        ]
        window = [span.window for span in self.spans]
        labels = [
            label(window, [real[i][tap] for i, tap in enumerate(taps)], self.winner_dtype)
            for taps in every_tap(self.spans)
        ]
        winner = jnp.broadcast_to(labels.pop(), flat_best.shape)
        for hit, number in reversed(list(zip(hits, labels, strict=False))):
            winner = jnp.where(hit, number, winner)
        return target.seal(where_occupied(winner, stage.spans, NO_WINNER)).reshape(best.shape)

    def pick(self, target: Target, x: Array, winner: Array) -> Array:
        """The value of `x` at each winner, and 0 where there is none."""
        stage, flat = self.flatten(target, x)
        flat_winner = winner.reshape(output_shape(flat.shape, stage.spans))
        picked = jnp.zeros(flat_winner.shape, x.dtype)
        # No winner misses the cells, so the cheapest way to read those taps will do.
        for number, value in enumerate(stage.read(target, flat, "max")):
            picked = jnp.where(flat_winner == number, value, picked)
        return target.seal(picked).reshape(winner.shape)

    def spread(
        self,
        target: Target,
        cotangent: Array,
        winner: Array | None,
        dtype: Any,
        scale: Array | None = None,
    ) -> Array:
        """The transpose of `pick`, or without winners of `add`, applied to `cotangent * scale`."""
        stage, flat = self.flatten(target, cotangent)
        gathering, factor = stage._gathers(target, flat), None
        if scale is not None and gathering and (factor := self._gathered(scale, flat.ndim)):
            # XLA:CPU would store a product before it gathers from it.
            scale = None
        flat = scaled(cotangent, scale).reshape(flat.shape)
        winner = None if winner is None else winner.reshape(flat.shape)
        if gathering:
            cells = gathers.spread(flat, winner, stage.spans, target.tuned, factor)
        elif target.tuned and any(span.stride > 1 for span in stage._sliding):
            phases = slices.spread_by_phases(flat, winner, stage._sliding).astype(dtype)
            cells = slices.join_phases(target.seal(phases), stage._sliding)
        else:
            cells = slices.spread_by_taps(flat, winner, stage._sliding)
        return target.seal(cells.astype(dtype)).reshape(input_shape(cotangent.shape, self.spans))

    def _gathered(self, scale: Array, ndim: int) -> Callable[[Elementwise], Array] | None:
        """`scale` as a factor for `gathers.spread`, if it is the same all along each row."""
        front = output_shape(scale.shape, self.spans)[: self.spans[-1].dim + 1]
        if math.prod(scale.shape[len(front) :]) != 1:
            return None
        if scale.size == 1:
            return lambda _: scale.reshape(())
        table = jnp.broadcast_to(scale.reshape(scale.shape[: len(front)]), front)
        return lambda take: take(table.reshape(front + (1,) * (ndim - len(front))))

    @property
    def _tabled(self) -> bool:
        return any(isinstance(span, Binned) for span in self.spans)

    @property
    def _sliding(self) -> tuple[Sliding, ...]:
        return cast(tuple[Sliding, ...], self.spans)

    def _gathers(self, target: Target, x: Array) -> bool:
        first, last = self.spans[0].dim, self.spans[-1].dim
        adjacent = last - first == len(self.spans) - 1
        return self._tabled or (target.tuned and adjacent and has_long_rows(x.shape, last))

    def _stores_padding(self, target: Target) -> bool:
        """A loop with many border tests, or one that threads share, does not vectorize."""
        last = self.spans[-1]
        long = last.window > _MOST_PADDED_TAPS or last.size > _LONGEST_PADDED_AXIS
        return target.tuned and long and isinstance(last, Sliding) and last.extent <= 2 * last.size

    def _pads_each_tap(self, target: Target, x: Array) -> bool:
        ragged = any(span.ragged for span in self.spans)
        return ragged and not self._gathers(target, x) and not self._stores_padding(target)

    def read(
        self,
        target: Target,
        x: Array,
        op: Op,
        prepare: Elementwise = jnp.asarray,
        fill: np.ndarray | None = None,
        index_dtype: Any = np.int32,
    ) -> list[Array]:
        """Every tap, prepared. One that misses the cells is `fill`, the prepared identity of `op`,
        or for a max or min may repeat a real tap."""
        outside = identity(op, x.dtype)
        fill = outside if fill is None else fill
        spans = self._sliding
        if any(span.ragged for span in spans):
            if self._gathers(target, x):
                needed = fill if op == "add" else None
                return gathers.read(x, spans, prepare, needed, target.tuned, index_dtype)
            if self._stores_padding(target):
                x, inside = slices.padded(x, spans, outside)
                return slices.read(target.seal(x), inside, prepare, fill)
        return slices.read(x, spans, prepare, fill)

    def flatten(self, target: Target, x: Array) -> tuple["Unrolled", Array]:
        """Makes the innermost loop as long as it can be."""
        *outer, last = self.spans
        if not target.tuned:
            return self, x
        front, row = x.shape[: last.dim + 1], math.prod(x.shape[last.dim + 1 :])
        if row == 1:
            return self, x.reshape(front)
        plain = isinstance(last, Sliding) and last.stride == 1 and not last.weights
        if not plain or has_long_rows(x.shape, last.dim) or last.size * row > INT32_LIMIT // 2:
            return self, x.reshape(*front, row)
        # At stride 1, short rows join the pooled axis, whose taps are then a row apart.
        longer = {name: getattr(last, name) * row for name in ("size", "out", "dilation", "low")}
        return Unrolled((*outer, replace(last, **longer))), x.reshape(*front[:-1], front[-1] * row)
