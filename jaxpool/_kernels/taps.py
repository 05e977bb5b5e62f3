"""Where the taps of each window fall, as index vectors along each axis."""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._geometry.spans import Adaptive, Binned, Sliding, Span, ceil_div

Placed: TypeAlias = Sliding | Binned

NO_WINNER = -1
_NO_TAP = -2
_LONGEST_CONSTANT = 4096

jax.tree_util.register_static(Sliding)
jax.tree_util.register_static(Adaptive)
jax.tree_util.register_dataclass(
    Binned, ["starts", "stops"], ["dim", "size", "out", "window", "covers", "uniform"]
)


def placed(span: Span) -> Placed:
    if not isinstance(span, Adaptive):
        return span
    edges = np.arange(span.out + 1, dtype=np.int64) * span.size
    starts, stops = edges[:-1] // span.out, -(-edges[1:] // span.out)
    window, covers = int((stops - starts).max()), ceil_div(span.out, span.size) + 1
    tables = starts.astype(np.int32), stops.astype(np.int32)
    return Binned(span.dim, span.size, span.out, window, covers, *tables)


def along(vector: Any, dim: int, ndim: int) -> Any:
    """Shapes a vector to broadcast along `dim`. Scalars pass through."""
    if np.ndim(vector) == 0:
        return vector
    return lax.broadcast_in_dim(
        vector, [len(vector) if d == dim else 1 for d in range(ndim)], [dim]
    )


def every_tap(spans: Sequence[Placed]) -> Iterator[tuple[int, ...]]:
    """The taps of a window in row-major order."""
    return itertools.product(*(range(span.window) for span in spans))


def count_to(stop: int) -> Any:
    """`arange`. Short vectors become constants; long ones would bloat the program."""
    return (
        np.arange(stop, dtype=np.int32) if stop <= _LONGEST_CONSTANT else lax.iota(np.int32, stop)
    )


def starts(span: Placed) -> Any:
    return span.starts if isinstance(span, Binned) else count_to(span.out) * span.stride - span.low


def tap_range(span: Placed, begin: int = 0, extra: int = 0) -> tuple[Any, Any]:
    """For each window, the range of taps that fall in cells `[begin, size + extra)`."""
    if isinstance(span, Binned):
        return 0, span.stops - span.starts

    def taps_before(cell: int) -> Any:
        return ((cell - starts(span)).clip(0, span.extent) + span.dilation - 1) // span.dilation

    return (
        taps_before(begin) if span.low > -begin else 0,
        taps_before(span.size + extra) if span.overhang > extra else span.window,
    )


def nearest_real_taps(span: Placed) -> list[Any]:
    """For each tap, itself where it reads a cell, and else the nearest tap that does."""
    first, stop = tap_range(span)
    xp = jnp if isinstance(stop - first, Array) else np
    return [xp.clip(np.int32(tap), first, stop - 1) for tap in range(span.window)]


def cell_counts(spans: Sequence[Span], ndim: int, dtype: Any, padding: bool = False) -> Array:
    """The real cells in each window, and with `padding` the declared padding too."""
    total = jnp.ones((1,) * ndim, dtype)
    for span in map(placed, spans):
        bounds = (-span.low, span.high) if padding and isinstance(span, Sliding) else ()
        first, stop = tap_range(span, *bounds)
        total *= along(jnp.asarray(stop - first).astype(dtype), span.dim, ndim)
    return total


def where_occupied(x: Array, spans: Sequence[Placed], fill: Any) -> Array:
    """Puts `fill` in the windows that hold no cell."""
    doubtful = [span for span in spans if span.may_be_empty]
    return jnp.where(cell_counts(doubtful, x.ndim, np.int32) > 0, x, fill) if doubtful else x


def label(lengths: Sequence[int], taps: Sequence[Any], dtype: Any) -> Array:
    """The row-major number, within its window, of the tap with these per-axis numbers."""
    number = 0
    for length, tap in zip(lengths, taps, strict=True):
        number = number * length + tap
    return jnp.asarray(number).astype(dtype)


def weighted(
    x: Array, spans: Sequence[Placed], taps: Sequence[Any], windows: Sequence[Any]
) -> Array:
    """Applies the weight of these taps in these windows, if the windows have a filter."""
    factors = []
    for span, tap, window in zip(spans, taps, windows, strict=True):
        if span.weights:
            rows, leading = (
                np.asarray(span.weights.rows, jnp.finfo(x.dtype).dtype),
                span.weights.leading,
            )
            middle = span.out - len(rows)
            row = window - (window - leading).clip(0, middle) if len(rows) > 1 else 0
            factors.append(jnp.asarray(rows).at[row, tap].get(mode="clip"))
    if not factors:
        return x
    weight = reduce(jnp.multiply, factors).astype(x.dtype)
    # A tap without weight is not part of its window, so its NaN must not get in.
    return jnp.where(weight == 0, 0, x * weight)


def every_window(spans: Sequence[Placed], ndim: int) -> list[Any]:
    return [along(count_to(span.out), span.dim, ndim) for span in spans]


def share(
    cotangent: Array,
    winner: Array | None,
    spans: Sequence[Placed],
    taps: Sequence[Any],
    windows: Sequence[Any],
    valid: Sequence[Array] = (),
) -> Array:
    """What a window sends back through one tap: all if it won, or its part of a sum."""
    allowed = reduce(jnp.logical_and, valid) if valid else None
    if winner is None:
        cotangent = weighted(cotangent, spans, taps, windows)
    else:
        wanted = label([span.window for span in spans], taps, winner.dtype)
        allowed = winner == (wanted if allowed is None else jnp.where(allowed, wanted, _NO_TAP))
    return cotangent if allowed is None else jnp.where(allowed, cotangent, 0)
