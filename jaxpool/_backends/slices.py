"""Reads and writes taps with slices and pads, which every platform compiles and shards."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxpool._backends.arithmetic import Elementwise, accumulator, identity
from jaxpool._backends.taps import NO_WINNER, along, count_to, every_tap, every_window, tap_share
from jaxpool._geometry.sizes import ceil_div, may_exceed
from jaxpool._geometry.spans import Sliding

# For so few cells, one loop costs less than the three steps of a copy.
_MOST_TESTED_CELLS = 2**13


def _reach(span: Sliding, tap: int) -> tuple[int, int, int]:
    """The windows `[first, stop)` in which a tap reads a cell, and the first such cell."""
    offset = tap * span.dilation - span.low
    first = min(max(ceil_div(-offset, span.stride), 0), span.out)
    stop = min(max(ceil_div(span.size - offset, span.stride), first), span.out)
    return first, stop, (offset + first * span.stride if stop > first else 0)


def read_tap(
    x: Array, spans: Sequence[Sliding], taps: Sequence[int], prepare: Elementwise, fill: ArrayLike
) -> Array:
    """One tap of every window, with `fill` where it misses the cells."""
    begin, end, step, pads = [0] * x.ndim, list(x.shape), [1] * x.ndim, [(0, 0, 0)] * x.ndim
    for span, tap in zip(spans, taps, strict=True):
        first, stop, cell = _reach(span, tap)
        # XLA's partitioner misplaces a slice of one cell if its step is 3 or more.
        begin[span.dim], step[span.dim] = cell, span.stride if stop - first > 1 else 1
        end[span.dim] = cell + max((stop - first - 1) * span.stride + 1, 0)
        pads[span.dim] = (first, span.out - stop, 0)
    # Slicing before padding keeps XLA from storing a padded copy. The step is a slice of its own,
    # so that JAX transposes this to the two pads of `write_tap`.
    values = lax.slice(x, begin, end)
    values = prepare(
        lax.slice(values, [0] * x.ndim, values.shape, step) if max(step) > 1 else values
    )
    return lax.pad(values, np.asarray(fill, values.dtype), pads) if np.any(pads) else values


def read(x: Array, spans: Sequence[Sliding], prepare: Elementwise, fill: ArrayLike) -> list[Array]:
    return [read_tap(x, spans, taps, prepare, fill) for taps in every_tap(spans)]


def write_tap(values: Array, spans: Sequence[Sliding], taps: Sequence[int]) -> Array:
    """The transpose of `read_tap`: each window's value at that tap's cell, and 0 elsewhere."""
    gaps, pads = [(0, 0, 0)] * values.ndim, [(0, 0, 0)] * values.ndim
    for span, tap in zip(spans, taps, strict=True):
        first, stop, cell = _reach(span, tap)
        values = lax.slice_in_dim(values, first, stop, axis=span.dim)
        length = max((stop - first - 1) * span.stride + 1, 0)
        gaps[span.dim] = (0, 0, (span.stride - 1) * (stop - first > 1))
        pads[span.dim] = (cell, span.size - cell - length, 0)
    # XLA's partitioner misplaces a few cells that one pad both spaces out and moves.
    zero = identity("add", values.dtype)
    return lax.pad(lax.pad(values, zero, gaps) if np.any(gaps) else values, zero, pads)


def transpose_by_taps(cotangent: Array, winner: Array | None, spans: Sequence[Sliding]) -> Array:
    """Pads each tap's share out to the cells it came from, and adds them."""
    cotangent = cotangent.astype(accumulator(cotangent.dtype))
    windows = every_window(spans, cotangent.ndim)
    shares = (
        write_tap(tap_share(cotangent, winner, spans, taps, windows), spans, taps)
        for taps in every_tap(spans)
    )
    return reduce(lax.add, shares)


def transpose_by_phases(cotangent: Array, winner: Array | None, spans: Sequence[Sliding]) -> Array:
    """Spreads onto each axis split into `(size / stride, stride)`; `join_phases` undoes that.

    Every cell is written once and nothing is divided, so a strided last axis still vectorizes.
    """
    phase_dims = [span.dim + position + 1 for position, span in enumerate(spans)]
    ndim = cotangent.ndim + len(spans)
    dtype = accumulator(cotangent.dtype)

    def sent(lags: tuple[int, ...]) -> Array:
        shifts, taps, windows, valid = [], [], [], []
        for span, lag, dim in zip(spans, lags, phase_dims, strict=True):
            shifts.append(Sliding(span.dim, span.out, ceil_div(span.size, span.stride), 1, low=lag))
            offset = np.arange(span.stride) + span.low + lag * span.stride
            tap, miss = np.divmod(offset.astype(np.int32), span.dilation)
            shape = [span.stride if d == dim else 1 for d in range(ndim)]
            taps.append(tap.reshape(shape))
            windows.append(along(count_to(shifts[-1].out) - lag, dim - 1, ndim))
            valid.append(((miss == 0) & (tap >= 0) & (tap < span.window)).reshape(shape))

        def shifted(values: Array, fill: int, dtype: DTypeLike) -> Array:
            moved = read_tap(values, shifts, [0] * len(spans), lambda v: v.astype(dtype), fill)
            return jnp.expand_dims(moved, phase_dims)

        won = None if winner is None else shifted(winner, NO_WINNER, winner.dtype)
        return tap_share(shifted(cotangent, 0, dtype), won, spans, taps, windows, valid)

    lags = [
        sorted({(tap * span.dilation - span.low) // span.stride for tap in range(span.window)})
        for span in spans
    ]
    return reduce(jnp.add, map(sent, itertools.product(*lags)))


def join_phases(x: Array, spans: Sequence[Sliding]) -> Array:
    for span in spans:
        x = lax.slice_in_dim(lax.collapse(x, span.dim, span.dim + 2), 0, span.size, axis=span.dim)
    return x


def with_stored_padding(
    x: Array, spans: Sequence[Sliding], fill: np.ndarray
) -> tuple[Array, list[Sliding]]:
    """`x` with its padding stored, and the same windows over that."""
    inside = []
    for span in spans:
        lengths = max(span.low, 0), max(span.overhang, 0)
        x = between(x, span.dim, lengths, fill) if any(lengths) else x
        inside.append(replace(span, size=x.shape[span.dim], low=span.low - lengths[0]))
    return x, inside


def between(x: Array, dim: int, lengths: tuple[int, int], fill: ArrayLike) -> Array:
    """Stores `x` with one axis padded. It copies, where `lax.pad` tests each cell's position."""
    if not may_exceed(x.size, _MOST_TESTED_CELLS):
        pads = [(*lengths, 0) if d == dim else (0, 0, 0) for d in range(x.ndim)]
        return lax.optimization_barrier(lax.pad(x, np.asarray(fill, x.dtype), pads))
    shapes = [(*x.shape[:dim], n, *x.shape[dim + 1 :]) for n in lengths]
    # If XLA could see that these are constants, it would make this a `pad` again.
    low, high = lax.optimization_barrier([jnp.full_like(x, fill, shape=each) for each in shapes])
    return lax.optimization_barrier(lax.concatenate([low, x, high], dim))
