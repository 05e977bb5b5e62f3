"""Where the taps of each window fall, as index vectors along each axis."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._geometry.limits import INT32_LIMIT
from jaxpool._geometry.sizes import ceil_div, may_exceed
from jaxpool._geometry.spans import Adaptive, Binned, Runs, Segments, Sliding, Span

# A span whose windows can be found by arithmetic or in its tables.
type Located = Sliding | Binned
# One int for all windows, or one each: known while tracing where that is cheap, and else traced.
type Positions = Any

NO_WINNER = -1
# Equal to no winner, not even to `NO_WINNER`.
NO_TAP = -2
# Short index vectors are constants that XLA folds; long ones would bloat the program.
_LONGEST_CONSTANT = 4096

jax.tree_util.register_static(Sliding)
jax.tree_util.register_static(Adaptive)
jax.tree_util.register_dataclass(
    Binned, ["starts", "stops"], ["dim", "size", "out", "window", "overlap", "uniform"]
)
jax.tree_util.register_dataclass(Segments, ["ids"], ["dim", "size", "out"])
jax.tree_util.register_dataclass(Runs, ["ids", "owners"], ["windows"])


def with_tables(span: Span) -> Located:
    if not isinstance(span, Adaptive):
        return span
    edges = np.arange(span.out + 1, dtype=np.int64) * span.size
    starts, stops = edges[:-1] // span.out, -(-edges[1:] // span.out)
    window, overlap = int((stops - starts).max()), ceil_div(span.out, span.size) + 1
    tables = starts.astype(np.int32), stops.astype(np.int32)
    return Binned(span.dim, span.size, span.out, window, overlap, *tables)


def along(vector: Positions, dim: int, ndim: int) -> Positions:
    """Shapes a vector to broadcast along `dim`. Other ranks pass through."""
    if getattr(vector, "ndim", 0) != 1:
        return vector
    return lax.broadcast_in_dim(
        vector, [vector.shape[0] if d == dim else 1 for d in range(ndim)], [dim]
    )


def count_along(count: int, dim: int, ndim: int) -> Array:
    """0, 1, 2 and so on, shaped to broadcast along `dim`."""
    return along(lax.iota(np.int32, count), dim, ndim)


def every_tap(spans: Sequence[Located]) -> Iterator[tuple[int, ...]]:
    """The taps of a window in row-major order."""
    return itertools.product(*(range(span.window) for span in spans))


def count_to(stop: int) -> Positions:
    short = isinstance(stop, int) and stop <= _LONGEST_CONSTANT
    return np.arange(stop, dtype=np.int32) if short else lax.iota(np.int32, stop)


def starts(span: Located) -> Positions:
    return span.starts if isinstance(span, Binned) else count_to(span.out) * span.stride - span.low


def tap_range(span: Located, begin: int = 0, extra: int = 0) -> tuple[Positions, Positions]:
    """For each window, the range of taps that fall in cells `[begin, size + extra)`."""
    if isinstance(span, Binned):
        return 0, span.stops - span.starts

    cut_first, cut_last = may_exceed(span.low, -begin), may_exceed(span.overhang, extra)
    return (
        taps_within(span, begin - starts(span)) if cut_first else 0,
        taps_within(span, span.size + extra - starts(span)) if cut_last else span.window,
    )


def taps_within(span: Sliding, distance: Positions) -> Positions:
    """How many taps lie less than `distance` cells after the start of a window."""
    return (distance.clip(0, span.extent) + span.dilation - 1) // span.dilation


def nearest_real_taps(span: Located) -> list[Positions]:
    """For each tap, itself where it reads a cell, and else the nearest tap that does."""
    first, stop = tap_range(span)
    xp = jnp if isinstance(stop - first, Array) else np
    return [xp.clip(np.int32(tap), first, stop - 1) for tap in range(span.window)]


def cell_counts(spans: Sequence[Span], ndim: int, dtype: DTypeLike, padding: bool = False) -> Array:
    """The real cells in each window, and with `padding` the declared padding too."""
    total = jnp.ones((1,) * ndim, dtype)
    for span in map(with_tables, spans):
        bounds = (-span.low, span.high) if padding and isinstance(span, Sliding) else ()
        first, stop = tap_range(span, *bounds)
        total *= along(jnp.asarray(stop - first).astype(dtype), span.dim, ndim)
    return total


def where_occupied(x: Array, spans: Sequence[Located], fill: np.ndarray | int) -> Array:
    """Puts `fill` in the windows that hold no cell."""
    doubtful = [span for span in spans if span.may_be_empty]
    return jnp.where(cell_counts(doubtful, x.ndim, np.int32) > 0, x, fill) if doubtful else x


def take_along(x: Array, index: Array, dim: int, as_rows: bool) -> Array:
    """`x` at positions on `dim`, which broadcast and must be in range.

    `as_rows` moves the cells behind that axis whole where it can. That cannot be sharded.
    """
    front = jnp.broadcast_shapes(x.shape[:dim], index.shape[:dim])
    rows = math.prod(front) * x.shape[dim]
    whole_rows = math.prod(index.shape[dim + 1 :]) == 1
    if not (as_rows and whole_rows and isinstance(rows, int) and rows <= INT32_LIMIT):
        return jnp.take_along_axis(x, index, dim, mode="promise_in_bounds")
    first = (lax.iota(np.int32, math.prod(front)) * x.shape[dim]).reshape(*front, 1)
    # XLA fuses this gather into a loop, which stays vectorized only if the index is stored.
    index = lax.optimization_barrier(first + index.reshape(index.shape[: dim + 1]))
    table = lax.collapse(jnp.broadcast_to(x, front + x.shape[dim:]), 0, dim + 1)
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def flat_index(lengths: Sequence[int], taps: Sequence[Positions], dtype: DTypeLike) -> Array:
    """The row-major number of the tap or cell that has these numbers on each axis."""
    return jnp.asarray(_row_major(lengths, taps)).astype(dtype)


def _row_major(lengths: Sequence[int], taps: Sequence[Positions]) -> Positions:
    number = 0
    for length, tap in zip(lengths, taps, strict=True):
        number = number * length + tap
    return number


def weighted(
    x: Array, spans: Sequence[Located], taps: Sequence[Positions], windows: Sequence[Positions]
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


def every_window(spans: Sequence[Located], ndim: int) -> list[Positions]:
    return [along(count_to(span.out), span.dim, ndim) for span in spans]


def tap_share(
    cotangent: Array,
    winner: Array | None,
    spans: Sequence[Located],
    taps: Sequence[Positions],
    windows: Sequence[Positions],
    valid: Sequence[Positions] = (),
) -> Array:
    """What a window sends back through one tap: all if it won, or its part of a sum."""
    allowed = reduce(operator.and_, valid) if valid else None
    if winner is None:
        cotangent = weighted(cotangent, spans, taps, windows)
    else:
        wanted = _row_major([span.window for span in spans], taps)
        # Arithmetic keeps a table that is known while tracing a constant, and so not a kernel.
        wanted = (
            wanted if allowed is None else (wanted - NO_TAP) * allowed.astype(np.int32) + NO_TAP
        )
        allowed = winner == jnp.asarray(wanted, winner.dtype)
    return cotangent if allowed is None else jnp.where(allowed, cotangent, 0)
