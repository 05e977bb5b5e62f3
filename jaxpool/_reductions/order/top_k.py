"""The k greatest cells of an axis or of each segment, in their original order."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxpool._backends.arithmetic import is_float
from jaxpool._backends.base import Backend
from jaxpool._backends.kernel import Kernel
from jaxpool._backends.taps import count_along
from jaxpool._backends.terms import Grouping, on_every_cell, spans_of
from jaxpool._geometry.limits import check_growth
from jaxpool._geometry.sizes import ceil_div
from jaxpool._geometry.spans import PooledAxis, Segments, Sliding, output_shape
from jaxpool._reductions.domain import Domain
from jaxpool._reductions.order.keys import to_keys

# A long axis is cut into blocks, if that leaves at most an eighth of its cells to rank.
_BLOCK = 32
_FEWEST_BLOCKS_PER_SLOT = 8


def top_k(x: Array, domain: Domain, scores: Array | None, k: int) -> Array:
    return top_k_with_indices(x, domain, scores, k)[0]


def top_k_with_indices(
    x: Array, domain: Domain, scores: Array | None, k: int
) -> tuple[Array, Array]:
    """The k slots take the place of the axis, or with segments lie on a new last one."""
    domain.require_known_sizes()
    (axis,), groups = domain.axes, domain.grouping
    dim, size = axis.dim, axis.size
    check_growth("`k`", (size,), (axis.out, k))
    name, scores = ("inputs", x) if scores is None else ("scores", scores)
    if jnp.iscomplexobj(scores):
        raise TypeError(f"`{name}` has dtype {scores.dtype}, which has no order.")
    scores = on_every_cell(lax.stop_gradient(scores), [axis])
    # XLA's fast top-k is for float32, which holds every narrower value exactly.
    scores = scores.astype(np.float32) if scores.dtype.itemsize < 4 else scores
    cells = _TopCells(k)(scores, groups, domain.keep, domain.counts(np.int32))
    taken = jnp.take_along_axis(x, cells.clip(max=size - 1), dim, mode="promise_in_bounds")
    values = jnp.where(cells < size, taken, domain.fill(x.dtype))
    indices = jnp.broadcast_to(jnp.where(cells < size, cells, -1), values.shape)
    if not isinstance(groups, Segments):
        return values, indices
    shape = *x.shape[:dim], axis.out, k, *x.shape[dim + 1 :]
    values, indices = (jnp.moveaxis(each.reshape(shape), dim + 1, -1) for each in (values, indices))
    return values, indices


@dataclass(frozen=True)
class _TopCells(Kernel):
    """The chosen cells of each segment in turn. An empty slot holds the length of the axis."""

    k: int

    def results(self, scores: Array, groups: Grouping, *cells: Array | None) -> ShapeDtypeStruct:
        (axis,), arrays = spans_of(groups), jax.tree.leaves((scores, groups, cells[0]))
        shape = jnp.broadcast_shapes(*(array.shape for array in arrays))
        slots = PooledAxis(axis.dim, axis.size, axis.out * self.k)
        return ShapeDtypeStruct(output_shape(shape, [slots]), np.int32)

    def run(
        self, backend: Backend, scores: Array, groups: Grouping, keep: Array | None, counts: Array
    ) -> Array:
        (axis,), floats = spans_of(groups), is_float(scores.dtype)
        dim, size = axis.dim, axis.size
        if isinstance(groups, Segments):
            cells = _by_sorting(backend, scores, groups, counts, self.k)
        elif backend.sharded or not (floats or keep is None):
            # XLA gathers the whole batch for `top_k`, and no integer is left to mark a masked cell.
            ids = jnp.zeros_like(scores, np.int32) if keep is None else (~keep).astype(np.int32)
            cells = _by_sorting(backend, scores, Segments(dim, size, 1, ids), counts, self.k)
        elif floats and size >= _FEWEST_BLOCKS_PER_SLOT * _BLOCK * self.k:
            cells = _in_best_blocks(backend, scores, keep, dim, self.k)
        else:
            cells = _by_top_k(scores, keep, dim, self.k)
        return lax.collapse(lax.sort(cells, dim + 1, is_stable=False), dim, dim + 2)


def _by_top_k(scores: Array, keep: Array | None, dim: int, k: int) -> Array:
    """`_by_sorting` for a whole axis."""
    size = scores.shape[dim]
    if is_float(scores.dtype):
        # `lax.top_k` puts -0.0 below 0.0, and a NaN whose sign bit is set below everything.
        scores = jnp.where(jnp.isnan(scores), np.nan, jnp.where(scores == 0, 0, scores))
        scores = scores if keep is None else jnp.where(keep, scores, -np.nan)
    best, cells = lax.top_k(scores, min(k, size), axis=dim)
    if keep is not None:
        cells = jnp.where(jnp.isnan(best) & jnp.signbit(best), size, cells)
    slots = [(0, max(k - size, 0) * (d == dim), 0) for d in range(scores.ndim)]
    return jnp.expand_dims(lax.pad(cells, np.int32(size), slots), dim)


def _in_best_blocks(backend: Backend, scores: Array, keep: Array | None, dim: int, k: int) -> Array:
    """The k greatest cells lie in the k blocks with the greatest maxima."""
    size = scores.shape[dim]
    blocks = [Sliding(dim, size, ceil_div(size, _BLOCK), _BLOCK, _BLOCK)]
    kept = scores if keep is None else jnp.where(keep, scores, -np.inf)
    occupied = None if keep is None else backend.extremes(keep, blocks, "max")
    best = _by_top_k(backend.extremes(kept, blocks, "max"), occupied, dim, k).swapaxes(dim, dim + 1)
    cells = jnp.sort(best, dim) * _BLOCK + count_along(_BLOCK, dim + 1, best.ndim)
    cells = lax.collapse(cells, dim, dim + 2)
    take = partial(jnp.take_along_axis, axis=dim, mode="clip")
    real = cells < size if keep is None else (cells < size) & take(keep, cells)
    slots = _by_top_k(take(scores, cells), real, dim, k).squeeze(dim)
    return jnp.expand_dims(jnp.where(slots < k * _BLOCK, take(cells, slots), size), dim)


def _by_sorting(
    backend: Backend, scores: Array, segments: Segments, counts: Array, k: int
) -> Array:
    """The chosen cells, as `(segments, k)` in place of the axis. An empty slot has its size."""
    dim, size = segments.dim, segments.size
    # Each segment ends with its greatest score, NaN above all, and of equal ones with the first.
    # Integers compare faster.
    scores = ~to_keys(-scores) if scores.dtype == np.float32 else scores
    keys = jnp.broadcast_arrays(segments.ids, scores, -count_along(size, dim, scores.ndim))
    order = -lax.sort(tuple(keys), dim, is_stable=False, num_keys=3)[2]
    stops = backend.running(counts, dim, "add")
    stops, counts = (jnp.expand_dims(n, dim + 1) for n in (stops, counts))
    slots = count_along(k, dim + 1, scores.ndim + 1)
    ranks = (stops - 1 - slots).clip(0)
    cells = jnp.take_along_axis(jnp.expand_dims(order, dim + 1), ranks, dim, mode="clip")
    return jnp.where(slots < counts, cells, size)
