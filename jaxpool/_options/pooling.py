"""Turns the options into a domain, and runs a reduction on it. No reduction has code for them."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._backends.choice import implementation
from jaxpool._backends.taps import flat_index
from jaxpool._geometry.arguments import Shape, about_inputs
from jaxpool._geometry.filters import Blur
from jaxpool._geometry.fractions import Fractions
from jaxpool._geometry.limits import check_indexable
from jaxpool._geometry.regions import Everything, Regions
from jaxpool._geometry.spans import PooledAxis, output_shape
from jaxpool._geometry.windows import Windows
from jaxpool._options import borders, lengths, min_count, segments, weights
from jaxpool._options.mask import kept_cells, per_cell
from jaxpool._options.sets import Static, Traced
from jaxpool._options.view import AxisView, Result, unchanged
from jaxpool._reductions.domain import Domain, WindowDomain
from jaxpool._reductions.extremes.pools import extreme
from jaxpool._reductions.order.modes import most_frequent
from jaxpool._reductions.order.quantiles import quantile
from jaxpool._reductions.programs import on_any_mesh
from jaxpool._reductions.statistics.expectation import expectation
from jaxpool._reductions.statistics.logsumexp import logsumexp
from jaxpool._reductions.statistics.moments import variance
from jaxpool._reductions.statistics.norms import norm
from jaxpool._reductions.sums.pools import average, total

# These are one `reduce_window`, which takes windows along a symbolic axis.
_SINGLE_PASS = (extreme, total, average)
# These can keep each window inside its document. The others are given a copy of its cells.
_TAKE_RUNS = (*_SINGLE_PASS, norm, variance, logsumexp, expectation, quantile, most_frequent)


@dataclass(frozen=True)
class Call:
    """All that a compiled program depends on, besides the shapes of its arrays."""

    reduction: Callable[..., Result]
    regions: Regions
    keepdims: bool
    settings: tuple[tuple[str, Hashable], ...]


def pool(x: Array, options: tuple[Traced, Static], operands: Sequence[Any], call: Call) -> Result:
    (x, traced), static = jax.tree.map(jnp.asarray, (x, options[0])), options[1]

    def body(x: Array, traced: Traced, operands: Sequence[Any]) -> Result:
        views, domain = _laid_out(x.shape, traced, static, call)
        result = call.reduction(_rearranged(x, views), domain, *operands, **dict(call.settings))
        if isinstance(result, tuple):
            result = result[0], _original_indices(result[1], views, x.shape)
        # A fractional pool places its own windows, and so fills them too.
        if not isinstance(call.regions, Fractions):
            result = min_count.filled(result, domain)
        result = jax.tree.map(views[0].select, result)
        exists = _all_of([view.exists for view in views])
        return result if exists is None else min_count.only(exists, result, 0)

    with about_inputs(x.shape):
        _check_together(call.regions, traced, static)
        if isinstance(call.regions, Everything) and static.num_segments:
            x, traced = _with_a_cell(x, traced, call.regions)
        axes = _pooled_axes(x.shape, traced, static, call)
        with implementation("lax") if any(axis.symbolic for axis in axes) else nullcontext():
            result = on_any_mesh(body, output_shape(x.shape, axes), x, traced, operands)
    if call.keepdims or static.num_segments:
        return result
    return jax.tree.map(lambda array: array.squeeze([axis.dim for axis in axes]), result)


def _check_together(regions: Regions, traced: Traced, static: Static) -> None:
    if traced.segment_ids is None:
        if static.num_segments:
            raise ValueError("`num_segments` counts segments. Pass `segment_ids` too.")
    elif (rank := regions.layout.rank) != 1:
        raise ValueError(f"`segment_ids` needs one pooled axis, but there are {rank}.")
    elif isinstance(regions, Everything):
        if not static.num_segments:
            raise ValueError("A global pool takes `segment_ids` and `num_segments` together.")
    elif traced.lengths is not None:
        raise ValueError(
            "A windowed pool cannot combine `segment_ids` with `lengths`. Give the padding an id "
            "of its own, such as -1."
        )


def _with_a_cell(x: Array, traced: Traced, regions: Everything) -> tuple[Array, Traced]:
    """An axis without cells is given one that is in no segment."""
    (dim,) = regions.layout.dims(x.ndim)
    if x.shape[dim] != 0:
        return x, traced
    padded = jnp.pad(x, [(0, int(d == dim)) for d in range(x.ndim)])
    return padded, Traced(segment_ids=jnp.full((1,) * x.ndim, -1, np.int32))


def _pooled_axes(shape: Shape, traced: Traced, static: Static, call: Call) -> Sequence[PooledAxis]:
    regions, packed = call.regions, traced.segment_ids is not None
    axes = regions.spans(shape)
    if isinstance(regions, Windows | Blur):
        plain = traced.lengths is None and not packed and not any(static.padding_mode)
        regions.layout.pooled(shape, symbolic=plain and call.reduction in _SINGLE_PASS)
        if packed:
            packing = segments.Packing(regions, regions.spans(shape)[0], static.num_segments)
            axes = (PooledAxis(axes[0].dim, axes[0].size, packing.out),)
    for axis in axes:
        check_indexable((axis.size,))
        check_indexable((axis.out,))
    return axes


def _laid_out(
    shape: Shape, traced: Traced, static: Static, call: Call
) -> tuple[Sequence[AxisView], Domain]:
    regions = call.regions
    keep = None if traced.mask is None else kept_cells(traced.mask, shape, regions)
    if traced.lengths is not None and isinstance(regions, Everything):
        keep = _all_of([keep, lengths.as_mask(traced.lengths, shape, regions)])
        traced = traced._replace(lengths=None)
    views = sorted(_views(shape, traced, static, call), key=lambda view: view.span.dim)
    domain: Domain = WindowDomain(
        tuple(view.span for view in views),
        ndim=len(shape),
        mask=None if keep is None else _rearranged(keep, views),
        real=_all_of([view.real for view in views]),
        sizes=_sizes(views),
        gathered=any(view.real is not None and view.rearrange is not unchanged for view in views),
        min_count=static.min_count,
        fill_value=static.fill_value,
    )
    if groups := views[0].groups:
        domain = segments.grouped(domain, groups)
    if traced.weights is not None:
        each = per_cell("weights", traced.weights, shape, regions)
        domain = weights.weighted(domain, _rearranged(each, views))
    return views, domain


def _views(shape: Shape, traced: Traced, static: Static, call: Call) -> list[AxisView]:
    """One for each pooled axis, in the order of the per-axis arguments."""
    regions, modes = call.regions, static.padding_mode or (None,) * call.regions.layout.rank
    plain = traced.lengths is None and traced.segment_ids is None and not any(modes)
    # A plain reflection is folded into the filter. Any other border is laid out like a pool's.
    if isinstance(regions, Blur) and regions.padding == "reflect" and not plain:
        regions, modes = replace(regions, padding="zeros"), tuple(m or "reflect" for m in modes)
    if traced.lengths is not None:
        return lengths.views(traced.lengths, shape, regions, modes)
    if traced.segment_ids is None:
        return borders.views(regions.spans(shape), modes)
    ids = per_cell("segment_ids", traced.segment_ids, shape, regions)
    if not isinstance(regions, Windows | Blur):
        return [segments.by_segment(regions.spans(shape)[0], ids, static.num_segments or 1)]
    packing = segments.Packing(regions, regions.spans(shape)[0], static.num_segments)
    return [packing.view(ids, modes[0], call.reduction in _TAKE_RUNS)]


def _rearranged(x: Array, views: Sequence[AxisView]) -> Array:
    return reduce(lambda x, view: view.rearrange(x), views, x)


def _sizes(views: Sequence[AxisView]) -> tuple[Array, Array] | None:
    if not (sizes := [view.sizes for view in views if view.sizes]):
        return None
    cells, padded = (reduce(jnp.multiply, each) for each in zip(*sizes, strict=True))
    return cells, padded


def _original_indices(indices: Array, views: Sequence[AxisView], shape: Shape) -> Array:
    if all(view.source is unchanged for view in views):
        return indices
    positions = jnp.unravel_index(indices, [view.span.size for view in views])
    cells = [view.source(position) for view, position in zip(views, positions, strict=True)]
    found = flat_index([shape[view.span.dim] for view in views], cells, np.int32)
    return jnp.where(indices < 0, -1, found)


def _all_of(conditions: Sequence[Array | None]) -> Array | None:
    given = [condition for condition in conditions if condition is not None]
    return reduce(jnp.logical_and, given) if given else None
