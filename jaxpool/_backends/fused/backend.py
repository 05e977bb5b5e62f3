"""Runs a plan stage by stage. It is portable, and the other back ends build on it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._backends.arithmetic import COMBINE, Elementwise, Op, accumulator, identity, scaled
from jaxpool._backends.base import Backend
from jaxpool._backends.fused.segments import SegmentTerms
from jaxpool._backends.fused.stages import Passes, WholeAxisPasses, WindowPasses
from jaxpool._backends.fused.terms import WholeAxisTerms, WindowTerms
from jaxpool._backends.placement import Slots, merged, parted
from jaxpool._backends.plan import DisjointParts, SmallWindows, Stage, plan
from jaxpool._backends.taps import NO_WINNER, Located, along, flat_index, starts, with_tables
from jaxpool._backends.terms import Grouping, Terms
from jaxpool._backends.winners import Winners
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.limits import INT32_LIMIT
from jaxpool._geometry.sizes import may_exceed
from jaxpool._geometry.spans import PooledAxis, Runs, Segments, Sliding, Span, output_shape

# Windows as long as their axis take fewer kernels than a parallel scan, but twice the work.
_MOST_CELLS_RUN_AS_WINDOWS = 2**18


@dataclass(frozen=True)
class Fused(Backend):
    def window_passes(self, spans: tuple[Located, ...]) -> WindowPasses:
        return WindowPasses(self, spans)

    def whole_axis_passes(self, spans: tuple[Sliding, ...]) -> WholeAxisPasses:
        return WholeAxisPasses(self, spans)

    def whole_axis_terms(self, spans: tuple[Sliding, ...], neutral: float) -> WholeAxisTerms:
        return WholeAxisTerms(neutral, self.whole_axis_passes(spans))

    def passes(self, stage: Stage) -> Passes:
        if isinstance(stage, SmallWindows):
            return self.window_passes(stage.spans)
        return self.whole_axis_passes(stage.spans)

    def extremes(self, x: Array, spans: Sequence[Span], op: Op) -> Array:
        for stage in plan(spans, x.shape, "extreme"):
            x = self.passes(stage).reduce(x, op)
        return x

    def winners(
        self, x: Array, spans: Sequence[Span], op: Op, keep: Array | None
    ) -> tuple[Array, Sequence[Array]]:
        taps = []
        for passes in map(self.passes, plan(spans, x.shape, "winners")):
            x, tap = passes.reduce_with_winner(x, op)
            if keep is not None:
                # A masked cell holds the identity, so only there can it tie with a kept one.
                keep, first_kept = passes.reduce_with_winner(keep, "max")
                first_kept = jnp.where(keep, first_kept, NO_WINNER)
                tap = self.materialize(jnp.where(x == identity(op, x.dtype), first_kept, tap))
            taps.append(tap)
        return x, taps

    def pick(self, x: Array, winners: Winners) -> Array:
        for stage, tap in winners.steps():
            x = self.passes(stage).pick(x, tap)
        return x

    def pick_transpose(self, cotangent: Array, winners: Winners) -> Array:
        (first, first_tap), *later = winners.steps()
        dtype = cotangent.dtype
        for stage, tap in reversed(later):
            cells = self.passes(stage).transpose(cotangent, tap, accumulator(dtype))
            cotangent = self.materialize(cells)
        return self.passes(first).transpose(cotangent, first_tap, dtype)

    def indices(self, winners: Winners) -> Array:
        (first, tap), *later = winners.steps()
        moved = {span.dim: span for span in first.spans}
        rest = tap.astype(np.int32)
        coordinates: list[Array] = []
        for dim in sorted((span.dim for span in winners.spans), reverse=True):
            if span := moved.get(dim):
                window = jnp.asarray(span.window, np.int32)
                rest, offset = lax.div(rest, window), lax.rem(rest, window)
                coordinates.insert(0, along(starts(span), dim, tap.ndim) + offset * span.dilation)
            else:
                coordinates.insert(0, lax.broadcasted_iota(np.int32, tap.shape, dim))
        sizes = [span.size for span in winners.spans]
        # Counting from 1 lets the 0 that `pick` gives a window without a winner become -1.
        cells = jnp.where(tap == NO_WINNER, 0, flat_index(sizes, coordinates, np.int32) + 1)
        for stage, tap in later:
            cells = self.passes(stage).pick(self.materialize(cells), tap)
        return cells - 1

    def sums(self, x: Array, spans: Sequence[Span], dtype: DTypeLike, scale: Array | None) -> Array:
        stages = plan(spans, x.shape, "sum")
        return self._add(x, stages, accumulator(dtype), lambda t: scaled(t, scale).astype(dtype))

    def sums_transpose(
        self, cotangent: Array, spans: Sequence[Span], shape: Shape, scale: Array | None
    ) -> Array:
        return self._transpose_sums(cotangent, plan(spans, shape, "sum"), cotangent.dtype, scale)

    def running(self, x: Array, dim: int, op: Op, reverse: bool = False) -> Array:
        if self.rearranges and may_exceed(x.size, _MOST_CELLS_RUN_AS_WINDOWS):
            # Not `cumsum`, whose lowering for a GPU only a GPU's compiler takes on JAX 0.12.
            return lax.associative_scan(COMBINE[op], x, reverse, dim)
        size = x.shape[dim]
        spans = [Sliding(dim, size, size, size, low=0 if reverse else size - 1)]
        return self.sums(x, spans, x.dtype, None) if op == "add" else self.extremes(x, spans, op)

    def reduce_taps[Arrays](
        self, function: Callable[..., Arrays], x: Array, spans: Sequence[Span], *windows: Array
    ) -> Arrays:
        return self.window_passes(tuple(map(with_tables, spans))).reduce_taps(function, x, *windows)

    def terms(self, grouping: Grouping, neutral: float) -> Terms:
        if isinstance(grouping, Segments):
            return SegmentTerms(neutral, self, grouping)
        if isinstance(grouping, Runs):
            return WindowTerms(neutral, self.window_passes((grouping.windows,)), grouping)
        if all(span.whole for span in grouping):
            return self.whole_axis_terms(grouping, neutral)
        return WindowTerms(neutral, self.window_passes(grouping))

    def place(self, x: Array, indices: Array, spans: Sequence[PooledAxis]) -> Array:
        placed = self._without_duplicates(self.slots(indices, spans)).scatter(
            lax.scatter, merged(x, spans)
        )
        return parted(placed, spans, output_shape(x.shape, spans))

    def place_transpose(
        self, cotangent: Array, indices: Array, spans: Sequence[PooledAxis]
    ) -> Array:
        slots = self.slots(indices, spans)
        values = jnp.where(slots.is_last(), slots.gather(merged(cotangent, spans)), 0)
        return parted(values, spans, indices.shape)

    def slots(self, indices: Array, spans: Sequence[PooledAxis]) -> Slots:
        """A table with a single axis needs one index per value, and not one for each axis."""
        slots = Slots(merged(indices, spans), spans[0].dim, math.prod(span.out for span in spans))
        sizes, shape = (math.prod(slots.table_shape), indices.size), slots.indices.shape
        if self.sharded or not all(isinstance(n, int) and n <= INT32_LIMIT for n in sizes):
            return slots
        coordinates = [lax.broadcasted_iota(np.int32, shape, dim) for dim in range(len(shape))]
        coordinates[slots.dim] = slots.indices
        flat = flat_index(slots.table_shape, coordinates, np.int32)
        return Slots(jnp.where(slots.in_range(), flat, -1).ravel(), 0, sizes[0])

    def _without_duplicates(self, slots: Slots) -> Slots:
        """A parallel scatter writes in no fixed order, so the losing values are dropped first."""
        return slots._replace(indices=jnp.where(slots.is_last(), slots.indices, -1))

    def _add(
        self,
        x: Array,
        stages: Sequence[Stage | DisjointParts],
        dtype: DTypeLike,
        finish: Elementwise,
    ) -> Array:
        *earlier, stage = stages
        if earlier:
            x = self._add(x, earlier, dtype, jnp.asarray)
        if not isinstance(stage, DisjointParts):
            return self.passes(stage).add(x, dtype, finish)
        head, *rest = stage.parts
        others = reduce(lax.add, (self._add(x, part, dtype, jnp.asarray) for part in rest))
        return self._add(x, head, dtype, lambda total: finish(total + others))

    def _transpose_sums(
        self,
        cotangent: Array,
        stages: Sequence[Stage | DisjointParts],
        dtype: DTypeLike,
        scale: Array | None,
    ) -> Array:
        stage, *later = stages
        wide = accumulator(dtype)
        if later:
            cells = self._transpose_sums(cotangent, later, wide, scale)
            cotangent, scale = self.materialize(cells), None
        if not isinstance(stage, DisjointParts):
            return self.passes(stage).transpose(cotangent, None, dtype, scale)
        parts = (self._transpose_sums(cotangent, part, wide, scale) for part in stage.parts)
        return reduce(lax.add, parts).astype(dtype)


create = Fused
