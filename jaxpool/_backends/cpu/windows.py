"""Passes over small windows on a CPU. Each is one loop, whose innermost part is made long."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxpool._backends import slices
from jaxpool._backends.arithmetic import (
    COMBINE,
    Elementwise,
    Op,
    accumulator,
    identity,
    scaled,
)
from jaxpool._backends.cpu import rows, tiles
from jaxpool._backends.cpu.lanes import Lanes
from jaxpool._backends.cpu.lines import (
    FEWEST_BLOCKS,
    LinePasses,
    has_short_pads,
    line_passes,
    with_rows,
)
from jaxpool._backends.cpu.loops import in_one_loop, reshaped, unshared
from jaxpool._backends.cpu.ordering import best_of, first_tie, if_won, winning
from jaxpool._backends.fused import gathers
from jaxpool._backends.fused.stages import WindowPasses
from jaxpool._backends.plan import (
    LONG_ROW,
    SHORTEST_LOOP,
    VECTOR,
    are_neighbours,
    has_long_rows,
    needs_lanes,
    row_length,
)
from jaxpool._backends.taps import (
    NO_WINNER,
    along,
    every_tap,
    tap_range,
    where_occupied,
)
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.spans import Binned, input_shape, output_shape

# A gather finds each row anew, which costs more than a padded copy if rows are shorter.
_SHORTEST_GATHERED_ROW = 3


@dataclass(frozen=True)
class CpuWindowPasses(WindowPasses):
    def reduce(self, x: Array, op: Op) -> Array:
        stage, flat = self._flatten(unshared(self.backend, x, self.spans, op))
        if isinstance(stage, CpuWindowPasses) and stage._pads_each_tap(flat):
            # XLA stores a padded tap that is used twice, as `best_of` would.
            best = reduce(COMBINE[op], stage.read(flat, op))
        else:
            best = best_of(stage.read(flat, op), op)
        best = where_occupied(best, stage.spans, identity(op, x.dtype))
        return self._finish(best, x.shape)

    def add(
        self, x: Array, dtype: DTypeLike, finish: Elementwise, scale: Array | None = None
    ) -> Array:
        # With a scale for each example, `x` was masked for this pool alone, which its loop can do.
        masked = self._is_per_example(scale)
        stage, flat = self._flatten(x if masked else unshared(self.backend, x, self.spans, "add"))
        total, shape = stage._total(flat, dtype), output_shape(x.shape, self.spans)
        if masked and stage is not self:
            return finish(scaled(self._finish(total, x.shape), scale))
        if scale is not None and isinstance(stage, LinePasses):
            total, scale = stage.scaled(total, scale, shape), None
        finished = finish(scaled(total.reshape(shape), scale))
        return self._finish(finished.reshape(total.shape), x.shape)

    def reduce_with_winner(self, x: Array, op: Op) -> tuple[Array, Array]:
        if lanes := self._lanes(x.shape):
            best, winner = self.reduce_with_winner(lanes.enter(x), op)
            return lanes.leave(best), lanes.leave(winner)
        stage, flat = self._flatten(unshared(self.backend, x, self.spans, op))
        values = stage.read(flat, op)
        best = best_of(values, op)
        missing = stage.missing() if isinstance(stage, LinePasses) else _missing(stage, flat.ndim)
        best = where_occupied(best, stage.spans, identity(op, x.dtype))
        winner = where_occupied(first_tie(values, best, missing), stage.spans, NO_WINNER)
        if isinstance(stage, LinePasses) and stage.line.may_be_empty:
            winner = jnp.where(reduce(operator.and_, missing), NO_WINNER, winner)
        best, winner = in_one_loop(self.backend, best, winner)
        shape = output_shape(x.shape, self.spans)
        return reshaped(self.backend, best, shape), reshaped(self.backend, winner, shape)

    def pick(self, x: Array, winner: Array) -> Array:
        stage, flat = self._flatten(x)
        flat_winner = winner.reshape(output_shape(flat.shape, stage.spans))
        # No winner misses the cells, so the cheapest way to read those taps will do.
        return self._finish(winning(stage.read(flat, "max"), flat_winner), x.shape)

    def transpose(
        self, cotangent: Array, winner: Array | None, dtype: DTypeLike, scale: Array | None = None
    ) -> Array:
        shape = input_shape(cotangent.shape, self.spans)
        if self._is_per_example(scale):
            cotangent, scale = self.backend.materialize(scaled(cotangent, scale)), None
        if not self._unsharded or not are_neighbours(self.spans):
            return self.backend.materialize(super().transpose(cotangent, winner, dtype, scale))
        if lanes := self._lanes(shape):
            won = None if winner is None else lanes.enter(winner)
            return lanes.leave(self.transpose(lanes.enter(scaled(cotangent, scale)), won, dtype))
        if lines := line_passes(self.backend, self.spans, shape):
            cells = lines.transpose(cotangent, winner, dtype, scale)
        elif tiles.are_tiles(self.spans, shape):
            values = scaled(cotangent, scale)
            cells = tiles.transpose(self.backend, values, winner, self.sliding, dtype)
        elif winner is not None and self._mirrors(shape):
            return self._by_mirroring(scaled(cotangent, scale), winner, dtype)
        else:
            cells = self._stored(rows.transpose(cotangent, winner, self.spans, scale).astype(dtype))
        return reshaped(self.backend, cells, shape)

    def reduce_taps[Arrays](
        self, function: Callable[..., Arrays], x: Array, *windows: Array
    ) -> Arrays:
        stage, flat = self._flatten(x)
        shape = output_shape(flat.shape, stage.spans)
        results = function(stage.read(flat, "add"), *(each.reshape(shape) for each in windows))
        arrays, tree = jax.tree.flatten(results)
        stored, shape = in_one_loop(self.backend, *arrays), output_shape(x.shape, self.spans)
        return jax.tree.unflatten(tree, [reshaped(self.backend, each, shape) for each in stored])

    def read(
        self, x: Array, op: Op, prepare: Elementwise = jnp.asarray, fill: np.ndarray | None = None
    ) -> list[Array]:
        outside = identity(op, x.dtype) if fill is None or prepare is not jnp.asarray else fill
        fill, spans = outside if fill is None else fill, self.spans
        if self._pads_each_tap(x) or not any(span.padded for span in spans):
            return slices.read(x, self.sliding, prepare, fill)
        if self._gathers(x):
            needed = fill if op == "add" else None
            return gathers.read(x, spans, prepare, needed, self._unsharded)
        x, inside = slices.with_stored_padding(x, self.sliding, outside)
        return slices.read(x, inside, prepare, fill)

    def _is_per_example(self, scale: Array | None) -> bool:
        """Such a scale may need a pass of its own, so that the loop over the taps vectorizes."""
        return scale is not None and self.spans[0].dim > 0 and scale.shape[0] != 1

    def _mirrors(self, shape: Shape) -> bool:
        slides = not self._has_tables and all(span.stride == 1 for span in self.sliding)
        return slides and row_length(shape, self.spans[-1].dim) < LONG_ROW

    def _by_mirroring(self, cotangent: Array, winner: Array, dtype: DTypeLike) -> Array:
        """`transpose` as a forward pass, whose loop is as long as that of any other."""
        back = replace(self, spans=tuple(span.mirrored for span in self.sliding))
        stage, flat = back._flatten(cotangent)
        shares = stage.read(flat, "add")[::-1]
        winners = stage.read(winner.reshape(flat.shape), "max")[::-1]
        wide = accumulator(cotangent.dtype)
        won = (if_won(share.astype(wide), winners[tap], tap) for tap, share in enumerate(shares))
        return back._finish(reduce(jnp.add, won).astype(dtype), cotangent.shape)

    def _flatten(self, x: Array) -> tuple[WindowPasses, Array]:
        """Makes the innermost loop as long as it can be."""
        if not self._unsharded:
            return self, x
        *outer, last = self.spans
        lines = line_passes(self.backend, self.spans, x.shape)
        if lines and 1 < row_length(x.shape, last.dim) < VECTOR:
            # In a flat loop, a mask or a bias would cost each tap a division.
            x = self.backend.materialize(x)
        if lines and math.prod(x.shape[: last.dim]) >= FEWEST_BLOCKS:
            return lines, x.reshape(-1, lines.spans[0].size)
        line = with_rows(last, x.shape)
        if line is None or has_long_rows(x.shape, last.dim):
            return self, rows.as_rows(x, self.spans)
        return replace(self, spans=(*outer, line)), x.reshape(*x.shape[: last.dim], line.size)

    def _finish(self, flat: Array, shape: Shape) -> Array:
        """Ends the loop, and undoes `_flatten` for an input of this shape."""
        return reshaped(self.backend, self._stored(flat), output_shape(shape, self.spans))

    def _stored(self, x: Array) -> Array:
        """With bins that are traced, LLVM leaves the loop of `in_one_loop` scalar."""
        traced = any(isinstance(s, Binned) and isinstance(s.starts, Array) for s in self.spans)
        return self.backend.materialize(x) if traced else in_one_loop(self.backend, x)[0]

    def _lanes(self, shape: Shape) -> Lanes | None:
        wanted = self._unsharded and needs_lanes(self.spans, shape)
        if not wanted or line_passes(self.backend, self.spans, shape):
            return None
        return Lanes(self.backend, shape[: self.spans[0].dim])

    @property
    def _unsharded(self) -> bool:
        """Whether one device has the whole array, so that its axes may be merged."""
        return not self.backend.sharded

    def _gathers(self, x: Array) -> bool:
        long = row_length(x.shape, self.spans[-1].dim) >= _SHORTEST_GATHERED_ROW
        return self._has_tables or (self._unsharded and are_neighbours(self.spans) and long)

    def _pads_each_tap(self, x: Array) -> bool:
        """Where a padded copy would be vast, or LLVM unrolls the axis and so drops the tests."""
        if self._gathers(x) or not any(span.padded for span in self.spans):
            return False
        unrolled = len(self.spans) == 1 and self.spans[0].out < SHORTEST_LOOP
        return unrolled or not self._unsharded or not all(map(has_short_pads, self.sliding))


def _missing(stage: WindowPasses, ndim: int) -> list[Array | bool]:
    """For each tap, whether it lies before the cells. One after them follows an equal, real tap."""
    firsts = [along(tap_range(span)[0], span.dim, ndim) for span in stage.spans]
    return [
        reduce(operator.or_, map(operator.lt, at, firsts, strict=True))
        for at in every_tap(stage.spans)
    ]
