"""Places the windows of a fractional pool."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._geometry.arguments import flag
from jaxpool._geometry.fractions import Fraction
from jaxpool._geometry.sizes import ceil_div
from jaxpool._geometry.spans import Binned, PooledAxis
from jaxpool._options.min_count import filled
from jaxpool._reductions.domain import WindowDomain
from jaxpool._reductions.dtypes import as_array
from jaxpool._reductions.extremes.pools import extreme
from jaxpool._reductions.gathering.draws import require_key
from jaxpool._reductions.scans import Running
from jaxpool._reductions.sums.pools import average

# The mask and the weights.
type PerCell = tuple[Array | None, Array | None]

_REDUCTIONS: dict[str, Callable[..., Array]] = {"max": partial(extreme, op="max"), "avg": average}


def randomness(
    key: Array | None, deterministic: bool, samples: ArrayLike | None
) -> tuple[Array | None, Array | None]:
    even = flag("deterministic", deterministic)
    return None if even else key, None if samples is None else as_array(samples)


def fractional(
    x: Array,
    domain: WindowDomain[PooledAxis],
    key: Array | None,
    samples: Array | None,
    kind: str,
    even: bool,
) -> Array:
    spans = [span for span in domain.spans if isinstance(span, Fraction)]
    pooled = [span.dim for span in spans]

    def pool(
        x: Array, per_cell: PerCell, samples: Array | None, spans: Sequence[Fraction]
    ) -> Array:
        mask, weights = per_cell
        windows = _placed_windows(spans, key, samples, even)
        binned = replace(domain, spans=windows, ndim=x.ndim, mask=mask, weights=weights)
        return filled(_REDUCTIONS[kind](x, binned), binned)

    others = [dim for dim in range(x.ndim) if dim not in pooled]
    shared, per_plane = (len(spans),), (*(x.shape[dim] for dim in others), len(spans))
    per_cell = domain.mask, domain.weights
    if samples is None or samples.shape == shared or spans[0].window is None:
        return pool(x, per_cell, samples, spans)
    if samples.shape != per_plane:
        raise ValueError(f"`samples` has shape {samples.shape}. Give {shared} or {per_plane}.")
    plane: Callable[..., Array] = partial(
        pool, spans=[replace(s, dim=i) for i, s in enumerate(spans)]
    )
    for dim in reversed(others):
        position = dim - others.index(dim)
        plane = jax.vmap(plane, (position, position, 0), position)
    return plane(x, jax.tree.map(lambda array: jnp.broadcast_to(array, x.shape), per_cell), samples)


def _placed_windows(
    spans: Sequence[Fraction], key: Array | None, samples: Array | None, even: bool
) -> tuple[Binned, ...]:
    """Tiles or sliding windows, which all planes share."""
    rank = len(spans)
    if spans[0].window is None:
        if samples is not None:
            raise ValueError("`samples` place sliding windows. Give `pool_size` too.")
        known = even or spans[0].edges is not None
        keys = [None] * rank if known else jax.random.split(require_key(key), rank)
        return tuple(map(_tiles, spans, keys, strict=True))
    if samples is None:
        samples = jnp.full(rank, 0.5) if even else jax.random.uniform(require_key(key), (rank,))
    return tuple(map(_steps, spans, lax.stop_gradient(samples), strict=True))


def _tiles(span: Fraction, key: Array | None) -> Binned:
    edges: Array | np.ndarray
    if key is not None:
        shortest, longer = divmod(span.size, span.out)
        lengths = shortest + (jax.random.permutation(key, span.out) < longer).astype(np.int32)
        edges = Running(0, "add")(jnp.pad(lengths, (1, 0)))
    else:
        evenly = np.arange(span.out + 1, dtype=np.int64) * span.size // span.out
        edges = np.asarray(span.edges or evenly, np.int32)
    extra = int(span.overlapping)
    window, stops = ceil_div(span.size, span.out) + extra, (edges[1:] + extra).clip(0, span.size)
    return Binned(span.dim, span.size, span.out, window, 1 + extra, edges[:-1], stops)


def _steps(span: Fraction, sample: Array) -> Binned:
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
    overlap = ceil_div(window, least)
    return Binned(span.dim, span.size, span.out, window, overlap, starts, starts + window, True)
