"""Fractional pooling (Graham, 2014): windows that step by a ratio that need not be whole."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._geometry.arguments import OutputSize, Sizes, flag
from jaxpool._geometry.fractions import Fraction, fractions
from jaxpool._geometry.spans import Binned, ceil_div
from jaxpool._ops.dispatch import as_array, run
from jaxpool._ops.extrema import extreme
from jaxpool._ops.stochastic import require_key
from jaxpool._ops.sums import average

_REDUCTIONS: dict[str, Callable[..., Array]] = {"max": partial(extreme, op="max"), "avg": average}


def fractional_max_pool(
    inputs: ArrayLike,
    output_size: OutputSize = None,
    data_format: str | None = "channels_last",
    *,
    ratio: float | Sequence[float] | None = None,
    pool_size: Sizes | None = None,
    overlapping: bool = False,
    key: Array | None = None,
    deterministic: bool = False,
    samples: ArrayLike | None = None,
    boundaries: Sequence[Sequence[int]] | None = None,
    axes: Sizes | None = None,
    mask: ArrayLike | None = None,
) -> Array:
    """The greatest value in each of a fixed number of randomly placed windows.

    By default each axis is cut into tiles whose lengths differ by one at most, in random order, as
    in TensorFlow. One draw serves the whole batch. Other arguments are as in `max_pool`.

    Args:
        output_size: The windows on each pooled axis. Give this, `ratio` or `boundaries`.
        ratio: Input size over output size, at least 1. The output size is rounded down.
        pool_size: In place of tiles, slide a window of this size by uneven steps, as in PyTorch.
        overlapping: Each tile also takes the first cell of the next.
        key: A `jax.random` key. Needed unless the windows are placed by one of the next three.
        deterministic: Space the windows evenly.
        samples: With `pool_size`, the offsets in [0, 1) that place the windows: one for each pooled
            axis in array order, or `(*batch, C, rank)` to give each plane its own.
        boundaries: For each pooled axis, the edges of its tiles from 0 to its length, as
            TensorFlow returns them. They are static.

    Examples:
        >>> x = jnp.ones((8, 10, 10, 3))
        >>> jaxpool.fractional_max_pool(x, ratio=(1.4, 1.4), key=jax.random.key(0)).shape
        (8, 7, 7, 3)
    """
    geometry = output_size, data_format, ratio, pool_size, overlapping, boundaries, axes
    return _run("max", inputs, mask, geometry, key, deterministic, samples)


def fractional_avg_pool(
    inputs: ArrayLike,
    output_size: OutputSize = None,
    data_format: str | None = "channels_last",
    *,
    ratio: float | Sequence[float] | None = None,
    pool_size: Sizes | None = None,
    overlapping: bool = False,
    key: Array | None = None,
    deterministic: bool = False,
    samples: ArrayLike | None = None,
    boundaries: Sequence[Sequence[int]] | None = None,
    axes: Sizes | None = None,
    mask: ArrayLike | None = None,
) -> Array:
    """The mean of each window of `fractional_max_pool`, which has the same arguments.

    Examples:
        >>> x = jnp.array([1, 3, 5, 7, 9])
        >>> jaxpool.fractional_avg_pool(x, boundaries=[[0, 2, 3, 5]], axes=0).tolist()
        [2.0, 5.0, 8.0]
    """
    geometry = output_size, data_format, ratio, pool_size, overlapping, boundaries, axes
    return _run("avg", inputs, mask, geometry, key, deterministic, samples)


def _run(
    kind: str, inputs: Any, mask: Any, geometry: Any, key: Any, deterministic: bool, samples: Any
) -> Array:
    even = flag("deterministic", deterministic)
    operands = None if even else key, None if samples is None else as_array(samples)
    return run(
        _fractional, inputs, mask, fractions, *geometry, operands=operands, kind=kind, even=even
    )


def _fractional(
    x: Array,
    keep: Array | None,
    spans: Sequence[Fraction],
    key: Array | None,
    samples: Array | None,
    kind: str,
    even: bool,
) -> Array:
    reduction, rank = _REDUCTIONS[kind], len(spans)
    if spans[0].window is None:
        if samples is not None:
            raise ValueError("`samples` place sliding windows. Give `pool_size` too.")
        placed = even or spans[0].edges is not None
        keys = [None] * rank if placed else jax.random.split(require_key(key), rank)
        return reduction(x, keep, list(map(_tiles, spans, keys)))
    if samples is None:
        samples = jnp.full(rank, 0.5) if even else jax.random.uniform(require_key(key), (rank,))
    return _slide(reduction, x, keep, spans, lax.stop_gradient(samples))


def _tiles(span: Fraction, key: Array | None) -> Binned:
    edges: Any
    if key is not None:
        shortest, longer = divmod(span.size, span.out)
        lengths = shortest + (jax.random.permutation(key, span.out) < longer).astype(np.int32)
        edges = lax.associative_scan(lax.add, jnp.pad(lengths, (1, 0)))
    else:
        evenly = np.arange(span.out + 1, dtype=np.int64) * span.size // span.out
        edges = np.asarray(span.edges or evenly, np.int32)
    extra = int(span.overlapping)
    window, stops = ceil_div(span.size, span.out) + extra, (edges[1:] + extra).clip(0, span.size)
    return Binned(span.dim, span.size, span.out, window, 1 + extra, edges[:-1], stops)


def _slide(
    reduction: Callable[..., Array],
    x: Array,
    keep: Array | None,
    spans: Sequence[Fraction],
    samples: Array,
) -> Array:
    rank, pooled = len(spans), [span.dim for span in spans]
    others = [dim for dim in range(x.ndim) if dim not in pooled]
    per_plane = (*(x.shape[dim] for dim in others), rank)
    if samples.shape not in ((rank,), per_plane):
        raise ValueError(f"`samples` has shape {samples.shape}. Give {(rank,)} or {per_plane}.")
    if samples.ndim == 1:
        return reduction(x, keep, list(map(_steps, spans, samples)))

    def plane(x: Array, keep: Array | None, samples: Array) -> Array:
        return reduction(x, keep, [_steps(span, samples[i], i) for i, span in enumerate(spans)])

    for dim in reversed(others):
        position = dim - others.index(dim)
        plane = jax.vmap(plane, (position, position, 0), position)
    return plane(x, None if keep is None else jnp.broadcast_to(keep, x.shape), samples)


def _steps(span: Fraction, sample: Array, dim: int | None = None) -> Binned:
    """PyTorch's window starts, in the same floating-point steps so that they round alike."""
    window, gaps = span.window or 1, max(span.out - 1, 1)
    last, number = span.size - window, lax.iota(np.int32, span.out)
    sample = sample if sample.dtype == np.float64 else sample.astype(np.float32)
    step = sample.dtype.type(last) / sample.dtype.type(gaps)
    starts = ((number.astype(sample.dtype) + sample) * step).astype(np.int32)
    starts = (starts - (sample * step).astype(np.int32)).at[-1].set(last)
    # Rounding, or a sample out of range, must not bring two windows closer than a whole step.
    least = max(last // gaps, 1)
    starts = lax.cummax((starts - number * least).clip(0, last - (span.out - 1) * least))
    starts += number * least
    dim, covers = span.dim if dim is None else dim, ceil_div(window, least)
    return Binned(dim, span.size, span.out, window, covers, starts, starts + window, True)
