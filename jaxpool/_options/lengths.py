"""`lengths`: each example gets the padding, the borders or the bins that it would have alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TypedDict

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._backends.taps import count_along
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.borders import BorderModes, repeated_cell
from jaxpool._geometry.broadcasting import lengths_shape
from jaxpool._geometry.filters import Blur
from jaxpool._geometry.limits import INT32_LIMIT, check_growth, check_indexable
from jaxpool._geometry.regions import Regions
from jaxpool._geometry.sizes import ceil_div
from jaxpool._geometry.spans import PooledAxis, Sliding
from jaxpool._geometry.windows import Fit, Windows
from jaxpool._options.view import AxisView, unchanged, window_sizes
from jaxpool._reductions.dtypes import as_indices
from jaxpool._reductions.gathering.copies import take
from jaxpool._reductions.gathering.shifts import Shift
from jaxpool._reductions.materialize import materialize


class LengthsOption(TypedDict, total=False):
    lengths: ArrayLike | None


def checked(lengths: ArrayLike) -> Array:
    return as_indices(lengths, "lengths", too_great=INT32_LIMIT)


def as_mask(lengths: Array, shape: Shape, regions: Regions) -> Array:
    """Over whole axes, lengths say no more than a mask."""
    pairs = zip(regions.spans(shape), _per_axis(lengths, shape, regions), strict=True)
    return reduce(jnp.logical_and, (_positions(span, n) < n for span, n in pairs))


def views(lengths: Array, shape: Shape, regions: Regions, modes: BorderModes) -> list[AxisView]:
    own = _per_axis(lengths, shape, regions)
    if not isinstance(regions, Windows | Blur):
        return list(map(_with_own_bins, regions.spans(shape), own, strict=True))
    found = []
    for axis, span in enumerate(regions.spans(shape)):
        length, fit, mode = own[axis], regions.fit(axis, own[axis]), modes[axis]
        if mode:
            view = _with_own_border(span, length, fit, mode)
        else:
            # One cell gets the most padding, and a whole stride of them the least.
            least = regions.fit(axis, min(regions.strides[axis], span.size)).low
            view = _with_own_padding(span, length, fit, least, regions.fit(axis, 1).low)
        windows = count_along(span.out, span.dim, len(shape))
        sizes = window_sizes(span, windows * span.stride - fit.low, length, fit, mode)
        # Otherwise a backward pass would work this out again for each window that holds a cell.
        exists = materialize((windows < fit.out) & (length > 0))
        found.append(replace(view, sizes=sizes, exists=exists))
    return found


def _per_axis(lengths: Array, shape: Shape, regions: Regions) -> Sequence[Array]:
    lengths = lengths.reshape(lengths_shape(lengths.shape, shape, regions.layout))
    spans = enumerate(regions.spans(shape))
    return [lengths[..., axis % lengths.shape[-1]].clip(0, span.size) for axis, span in spans]


def _positions(span: PooledAxis, length: Array) -> Array:
    return count_along(span.size, span.dim, length.ndim)


def _with_own_padding(span: Sliding, length: Array, fit: Fit, least: int, most: int) -> AxisView:
    """With a stride, `"same"` pads each length differently. Examples that need more than the
    least padding move right by the difference."""
    shift = fit.low - least
    moved = replace(span, size=span.size + most - least, low=least)

    def rearrange(x: Array) -> Array:
        # A mask may lack the batch axis. An example without cells has no padding rule.
        x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, shift.shape))
        return Shift(span.dim, moved.size, most - least)(x, shift.clip(0, most - least))

    cells = _positions(moved, length) - shift
    # Inside the loop of a pool, the division in `shift` would keep it scalar.
    real = lax.optimization_barrier((cells >= 0) & (cells < length))
    return AxisView(moved, unchanged if most == least else rearrange, lambda at: at - shift, real)


def _with_own_border(span: Sliding, length: Array, fit: Fit, mode: str) -> AxisView:
    inside = replace(span, size=(span.out - 1) * span.stride + span.extent, low=0, high=0)
    check_growth("`padding_mode`", (span.size,), (inside.size,))

    def source(position: Array) -> Array:
        return repeated_cell(position - fit.low, length.clip(1), mode)

    positions = _positions(inside, length)
    real = (positions < fit.low + length + fit.high) & (length > 0)
    return AxisView(inside, partial(take, cells=source(positions), dim=span.dim), source, real)


def _with_own_bins(span: PooledAxis, length: Array) -> AxisView:
    """Each adaptive bin gets the same number of positions, and leaves the last ones empty."""
    if span.out == 1:
        real = _positions(span, length) < length
        return AxisView(span, real=real, sizes=(length, length), exists=length > 0)
    window = min(ceil_div(span.size, span.out) + 1, span.size)
    regular = Sliding(span.dim, span.out * window, span.out, window, window)
    check_indexable((span.out, span.out))
    whole, rest = jnp.divmod(length, span.out)

    def edge(number: Array, round_up: bool) -> Array:
        """`number * length / out`, without a product that could overflow."""
        return number * whole + (number * rest + round_up * (span.out - 1)) // span.out

    def source(position: Array) -> Array:
        return edge(position // window, False) + position % window

    positions, bins = _positions(regular, length), count_along(span.out, span.dim, length.ndim)
    rearrange = partial(take, cells=source(positions), dim=span.dim)
    real = source(positions) < edge(positions // window + 1, True)
    size = edge(bins + 1, True) - edge(bins, False)
    return AxisView(regular, rearrange, source, real, (size, size), exists=length > 0)
