"""Window maxima and minima, their winners, and the linear maps that follow the winners."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._geometry.spans import Span, output_shape
from jaxpool._kernels import native
from jaxpool._kernels.plan import Stage, plan
from jaxpool._kernels.primitive import Kernel, linear
from jaxpool._kernels.reductions import Op, accumulator, identity
from jaxpool._kernels.taps import NO_WINNER, Placed, along, label, starts
from jaxpool._kernels.target import Target
from jaxpool._kernels.unrolled import Unrolled


@partial(
    jax.tree_util.register_dataclass, data_fields=["spans", "taps"], meta_fields=["shape", "staged"]
)
@dataclass(frozen=True)
class Winners:
    """The winning tap of each stage: all that the derivative of a max or a min keeps.

    Unless `staged`, `taps` holds one array, which numbers the taps of the whole window.
    """

    spans: Sequence[Any]
    shape: tuple[Any, ...]
    taps: Sequence[Array]
    staged: bool = True

    def steps(self) -> list[tuple[Stage, Array]]:
        spans: tuple[Placed, ...] = tuple(self.spans)
        stages = plan(spans, self.shape, "winners") if self.staged else [Unrolled(spans)]
        return list(zip(stages, self.taps, strict=True))


def window_extremes(x: Array, spans: Sequence[Span], op: Op, keep: Array | None = None) -> Array:
    """The max or min of each window.

    Cells that `keep` leaves out must hold the identity. They cannot win, even on a tie.
    """

    def form(target: Target, x: Array, fixed: Any) -> list[Array]:
        spans = fixed[0]
        if native.preferred(target, x.shape, spans):
            return [native.reduce_separably(x, spans, op)]
        for stage in plan(spans, x.shape, "extreme"):
            x = stage.reduce(target, x, op)
        return [x]

    def jvp(x: Array, fixed: Any, tangent: Array) -> tuple[list[Array], Array]:
        best, winners = find_winners(x, fixed[0], op, fixed[1])
        return [best], pick(tangent, winners)

    results = [(output_shape(x.shape, tuple(spans)), x.dtype)]
    return Kernel(f"window_{op}", form, results, jvp)(x, (spans, keep))[0]


def find_winners(
    x: Array, spans: Sequence[Span], op: Op, keep: Array | None = None
) -> tuple[Array, Winners]:
    """`window_extremes`, and where each came from."""

    def form(target: Target, x: Array, fixed: Any) -> list[Array]:
        spans, keep = fixed
        taps = []
        for stage in plan(spans, x.shape, "winners"):
            best = stage.reduce(target, x, op)
            tap = stage.winner(target, x, best, op)
            if keep is not None:
                kept = stage.reduce(target, keep, "max")
                first_kept = jnp.where(kept, stage.winner(target, keep, kept, "max"), NO_WINNER)
                tap = target.seal(jnp.where(best == identity(op, x.dtype), first_kept, tap))
                keep = kept
            x = best
            taps.append(tap)
        return [x, *taps]

    def jvp(x: Array, fixed: Any, tangent: Array) -> tuple[list[Array], Array]:
        best, winners = find_winners(x, fixed[0], op, fixed[1])
        return [best, *winners.taps], pick(tangent, winners)

    shape, tap_types = x.shape, []
    for stage in plan(spans, x.shape, "winners"):
        shape = output_shape(shape, stage.spans)
        tap_types.append((shape, stage.winner_dtype))
    kernel = Kernel(f"window_arg{op}", form, [(shape, x.dtype), *tap_types], jvp)
    best, *taps = kernel(x, (spans, keep))
    return best, Winners(spans, x.shape, taps)


def winning_cells(winners: Winners) -> Array:
    """The flat, row-major index of each winner over the pooled axes, and -1 where there is none."""

    def form(target: Target, _: Array, winners: Winners) -> list[Array]:
        (first, tap), *later = winners.steps()
        moved = {span.dim: span for span in first.spans}
        rest = tap.astype(np.int32)
        coordinates: list[Array] = []
        for dim in sorted((span.dim for span in winners.spans), reverse=True):
            if span := moved.get(dim):
                rest, offset = (
                    lax.div(rest, np.int32(span.window)),
                    lax.rem(rest, np.int32(span.window)),
                )
                coordinates.insert(0, along(starts(span), dim, tap.ndim) + offset * span.dilation)
            else:
                coordinates.insert(0, lax.broadcasted_iota(np.int32, tap.shape, dim))
        sizes = [span.size for span in winners.spans]
        # Counting from 1 lets the 0 that `pick` gives a window without a winner become -1.
        cells = jnp.where(tap == NO_WINNER, 0, label(sizes, coordinates, np.int32) + 1)
        for stage, tap in later:
            cells = stage.pick(target, target.seal(cells), tap)
        return [cells - 1]

    last = winners.taps[-1]
    return Kernel("winning_cells", form, [(last.shape, np.int32)])(last, winners)[0]


def pick(x: Array, winners: Winners) -> Array:
    """The value of `x` at each window's winner, and 0 where there is none."""

    def form(target: Target, x: Array, winners: Winners) -> list[Array]:
        for stage, tap in winners.steps():
            x = stage.pick(target, x, tap)
        return [x]

    def send_back(target: Target, cotangent: Array, winners: Winners) -> list[Array]:
        (first, first_tap), *later = winners.steps()
        dtype = cotangent.dtype
        for stage, tap in reversed(later):
            cotangent = stage.spread(target, cotangent, tap, accumulator(dtype))
        return [first.spread(target, cotangent, first_tap, dtype)]

    return linear("pick", form, (winners.taps[-1].shape, x.dtype), send_back, x, winners)
