"""One `reduce_window` forward and one windowed operation backward, as in Flax.

What `reduce_window` cannot express, such as adaptive bins or a filter, is left to `Fused`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jax import Array
from jax.typing import DTypeLike

from jaxpool._backends.arithmetic import Op, accumulator, scaled, transpose_of
from jaxpool._backends.fused.backend import Fused
from jaxpool._backends.lax import jax2onnx, selection
from jaxpool._backends.reduce_window import can_express, reduce_windows
from jaxpool._backends.winners import Winners, has_native_backward
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.spans import Sliding, Span

# Where a cell is in more windows than under 3x3x3, a pass per axis is far less work.
_MOST_JOINT_OVERLAP = 27


@dataclass(frozen=True)
class Lax(Fused):
    def gathers_rows(self, shape: Shape, dim: int) -> bool:
        return False

    @property
    def rearranges(self) -> bool:
        return False

    def extremes(self, x: Array, spans: Sequence[Span], op: Op) -> Array:
        if not can_express(spans):
            return super().extremes(x, spans, op)
        return _reduce(x, spans, op)

    def winners(
        self, x: Array, spans: Sequence[Span], op: Op, keep: Array | None
    ) -> tuple[Array, Sequence[Array]]:
        if not (can_express(spans) and has_native_backward(x, spans)):
            return super().winners(x, spans, op, keep)
        return _reduce(x, spans, op), ()

    def pick(self, x: Array, winners: Winners) -> Array:
        if winners.source is None:
            return super().pick(x, winners)
        return selection.pick(x, winners)

    def pick_transpose(self, cotangent: Array, winners: Winners) -> Array:
        if winners.source is None:
            return super().pick_transpose(cotangent, winners)
        return selection.pick_transpose(cotangent, winners)

    def indices(self, winners: Winners) -> Array:
        return super().indices(winners) if winners.source is None else selection.indices(winners)

    def sums(self, x: Array, spans: Sequence[Span], dtype: DTypeLike, scale: Array | None) -> Array:
        if not can_express(spans):
            return super().sums(x, spans, dtype, scale)
        return scaled(_reduce(x.astype(accumulator(dtype)), spans, "add"), scale).astype(dtype)

    def sums_transpose(
        self, cotangent: Array, spans: Sequence[Span], shape: Shape, scale: Array | None
    ) -> Array:
        if not can_express(spans):
            return super().sums_transpose(cotangent, spans, shape, scale)
        cells = transpose_of(lambda x: _reduce(x, spans, "add"), scaled(cotangent, scale), shape)
        return cells.astype(cotangent.dtype)


def _reduce(x: Array, spans: Sequence[Sliding], op: Op) -> Array:
    if jax2onnx.is_exporting():
        return jax2onnx.reduce_windows(x, spans, op)
    if math.prod(span.overlap for span in spans) <= _MOST_JOINT_OVERLAP:
        return reduce_windows(x, spans, op)
    for span in spans:
        x = reduce_windows(x, [span], op)
    return x


create = Lax
