"""`lax.reduce_window`: the definition of every windowed reduction, and its form off the CPU."""

import math
from collections.abc import Sequence
from typing import Any

from jax import Array, lax

from jaxpool._geometry.spans import Sliding, Span, output_shape
from jaxpool._kernels.reductions import COMBINE, Op, identity
from jaxpool._kernels.target import Target

_MOST_JOINT_COVERS = 27
_LITTLE_WORK = 1024


def reduce_windows(x: Array, spans: Sequence[Sliding], op: Op) -> Array:
    """Reduces in the dtype of `x`."""
    if all(span.whole for span in spans):
        dims = [span.dim for span in spans]
        return lax.expand_dims(lax.reduce(x, identity(op, x.dtype), COMBINE[op], dims), dims)
    window, strides, dilation, pads = [1] * x.ndim, [1] * x.ndim, [1] * x.ndim, [(0, 0)] * x.ndim
    for span in spans:
        dim = span.dim
        window[dim], strides[dim], dilation[dim] = span.window, span.stride, span.dilation
        # XLA mishandles negative padding, so cells that no window reaches are cut off instead.
        reach = (span.out - 1) * span.stride + span.extent
        low, begin = min(max(span.low, 0), reach), min(max(-span.low, 0), span.size)
        cells = min(span.size - begin, reach - low + span.stride - 1)
        pads[dim] = (low, max(reach - low - cells, 0))
        x = lax.slice_in_dim(x, begin, begin + cells, axis=dim)
    start = identity(op, x.dtype)
    return lax.reduce_window(x, start, COMBINE[op], window, strides, pads, None, dilation)


def serves(spans: Sequence[Span]) -> bool:
    """Windows that follow a table, or weigh their taps, have no native form."""
    return all(isinstance(span, Sliding) and not span.weights for span in spans)


def preferred(target: Target, shape: tuple[Any, ...], spans: Sequence[Span]) -> bool:
    """Off the CPU, and for so little work that JAX runs it on the calling thread."""
    if not serves(spans):
        return False
    taps = (span.window for span in spans if isinstance(span, Sliding))
    work = math.prod(output_shape(shape, tuple(spans))) * math.prod(taps)
    return not target.cpu or (isinstance(work, int) and work <= _LITTLE_WORK)


def reduce_separably(x: Array, spans: Sequence[Sliding], op: Op) -> Array:
    """One `reduce_window`, or one per axis where the windows overlap heavily."""
    if math.prod(span.covers for span in spans) <= _MOST_JOINT_COVERS:
        return reduce_windows(x, spans, op)
    for span in spans:
        x = reduce_windows(x, [span], op)
    return x
