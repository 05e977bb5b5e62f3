"""Takes the CPU's own passes, and ends each so that XLA:CPU compiles it as one loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._backends import reduce_window
from jaxpool._backends.arithmetic import Op, accumulator, scaled
from jaxpool._backends.cpu import scans, shortcuts, tiles
from jaxpool._backends.cpu.loops import in_one_loop
from jaxpool._backends.cpu.terms import CpuWholeAxisTerms
from jaxpool._backends.cpu.whole import CpuWholeAxisPasses
from jaxpool._backends.cpu.windows import CpuWindowPasses
from jaxpool._backends.fused.backend import Fused
from jaxpool._backends.placement import Slots
from jaxpool._backends.plan import SmallWindows, has_long_rows, plan
from jaxpool._backends.taps import NO_TAP, Located
from jaxpool._backends.terms import Grouping, Shortcut
from jaxpool._backends.trees import Tree
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.limits import INT32_LIMIT
from jaxpool._geometry.sizes import may_exceed
from jaxpool._geometry.spans import PooledAxis, Sliding, Span, output_shape

# JAX runs a `reduce_window` with so few taps in all on the calling thread, which saves a wake-up.
_LITTLE_WORK = 1024


@dataclass(frozen=True)
class Cpu(Fused):
    @property
    def branches_cheaply(self) -> bool:
        return not self.sharded

    def gathers_rows(self, shape: Shape, dim: int) -> bool:
        return self.rearranges and has_long_rows(shape, dim)

    def window_passes(self, spans: tuple[Located, ...]) -> CpuWindowPasses:
        return CpuWindowPasses(self, spans)

    def whole_axis_passes(self, spans: tuple[Sliding, ...]) -> CpuWholeAxisPasses:
        return CpuWholeAxisPasses(self, spans)

    def whole_axis_terms(self, spans: tuple[Sliding, ...], neutral: float) -> CpuWholeAxisTerms:
        return CpuWholeAxisTerms(neutral, self.whole_axis_passes(spans))

    def store(self, *arrays: Array) -> Sequence[Array]:
        return lax.optimization_barrier(arrays) if self.sharded else in_one_loop(self, *arrays)

    def attempt(
        self, shortcut: Shortcut, cells: Tree, grouping: Grouping, careful: Callable[[], Tree]
    ) -> Tree:
        if not self.branches_cheaply:
            return careful()
        return shortcuts.attempt(self, shortcut, cells, grouping, careful)

    def materialize(self, x: Array) -> Array:
        """Otherwise XLA:CPU fuses part of a stage into the next, and stores or recomputes taps."""
        return lax.optimization_barrier(x)

    def extremes(self, x: Array, spans: Sequence[Span], op: Op) -> Array:
        if reduce_window.can_express(spans) and self._is_little_work(x.shape, spans):
            return reduce_window.reduce_windows(x, spans, op)
        return super().extremes(x, spans, op)

    def sums(self, x: Array, spans: Sequence[Span], dtype: DTypeLike, scale: Array | None) -> Array:
        wide = accumulator(dtype)
        if reduce_window.can_express(spans):
            # XLA:CPU's own sum is the fastest for a global mean that needs no cast and no mask.
            plain_mean = scale is not None and scale.size == 1 and x.dtype == wide
            whole = all(span.whole for span in spans)
            if (plain_mean and whole) or self._is_little_work(x.shape, spans):
                total = reduce_window.reduce_windows(x.astype(wide), spans, "add")
                return scaled(total, scale).astype(dtype)
        *earlier, last = plan(spans, x.shape, "sum")
        if not isinstance(last, SmallWindows):
            return super().sums(x, spans, dtype, scale)
        # The last pass is given the scale itself, to lay it out as its loop runs.
        x = self._add(x, earlier, wide, jnp.asarray) if earlier else x
        return self.window_passes(last.spans).add(x, wide, lambda t: t.astype(dtype), scale)

    def running(self, x: Array, dim: int, op: Op, reverse: bool = False) -> Array:
        if self.sharded or may_exceed(x.size, INT32_LIMIT):
            return super().running(x, dim, op, reverse)
        return scans.running(x, dim, op, reverse)

    def place(self, x: Array, indices: Array, spans: Sequence[PooledAxis]) -> Array:
        scatter = partial(super().place, x, indices, spans)
        return self._by_tiles(
            lambda on, taps: on.transpose(x, taps, x.dtype), scatter, indices, spans
        )

    def place_transpose(
        self, cotangent: Array, indices: Array, spans: Sequence[PooledAxis]
    ) -> Array:
        gather = partial(super().place_transpose, cotangent, indices, spans)
        return self._by_tiles(lambda on, taps: on.pick(cotangent, taps), gather, indices, spans)

    def _by_tiles(
        self,
        dense: Callable[[CpuWindowPasses, Array], Array],
        anywhere: Callable[[], Array],
        indices: Array,
        spans: Sequence[PooledAxis],
    ) -> Array:
        """XLA:CPU scatters on one core. Indices that each lie in their own tile spare it that."""
        if self.sharded or not isinstance(indices.size, int) or indices.size <= _LITTLE_WORK:
            return anywhere()
        if not (under := tiles.under_values(spans)) or all(span.window == 1 for span in under):
            return anywhere()
        (taps,) = in_one_loop(self, tiles.taps_of(indices, under))
        at_home = taps.min() != NO_TAP
        return lax.cond(at_home, lambda: dense(self.window_passes(under), taps), anywhere)

    def fold_boxes[Carry, Boxes](
        self, step: Callable[[Carry, Boxes], Carry], start: Carry, boxes: Boxes
    ) -> Carry:
        """Boxes differ in their number of samples, and a CPU gains by not waiting for the most."""
        if self.sharded:
            return step(start, boxes)
        return lax.scan(lambda carry, one: (step(carry, _as_batch(one)), None), start, boxes)[0]

    def _without_duplicates(self, slots: Slots) -> Slots:
        """XLA:CPU scatters in order, so the last value wins by itself."""
        return slots

    def _is_little_work(self, shape: Shape, spans: Sequence[Sliding]) -> bool:
        work = math.prod(output_shape(shape, spans)) * math.prod(span.window for span in spans)
        return not self.sharded and isinstance(work, int) and work <= _LITTLE_WORK


def _as_batch[Boxes](one: Boxes) -> Boxes:
    return jax.tree.map(lambda array: array[None], one)


create = Cpu
