"""Windows that lie side by side, so that each cell is in one at most."""

import math
from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._backends.base import Backend
from jaxpool._backends.cpu.loops import in_one_loop
from jaxpool._backends.cpu.ordering import if_won
from jaxpool._backends.cpu.rows import as_rows
from jaxpool._backends.plan import (
    LONG_ROW,
    MOST_JOINT_TAPS,
    SmallWindows,
    fills_vectors,
    row_length,
)
from jaxpool._backends.taps import (
    NO_TAP,
    NO_WINNER,
    Located,
    along,
    count_along,
    every_tap,
    flat_index,
    starts,
)
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.spans import PooledAxis, Sliding, input_shape


def are_tiles(spans: Sequence[Located], shape: Shape) -> bool:
    """Whether the windows are tiles. Cells left over cost a copy, which only short rows repay."""
    short = not fills_vectors(row_length(shape, spans[-1].dim))
    return all(
        isinstance(span, Sliding)
        and (span.stride, span.dilation, span.low) == (span.window, 1, 0)
        and not span.weights
        and (short or span.overhang == 0)
        for span in spans
    )


def transpose(
    backend: Backend,
    values: Array,
    winner: Array | None,
    spans: Sequence[Sliding],
    dtype: DTypeLike,
) -> Array:
    """Gives each window's value to its winner, or to all its cells, with an axis for the taps."""
    values = as_rows(values, spans)
    tap_dims = [span.dim + position + 1 for position, span in enumerate(spans)]
    windows, cells = [span.window for span in spans], jnp.expand_dims(values, tap_dims)
    if winner is not None:
        taps = [
            count_along(window, dim, cells.ndim)
            for window, dim in zip(windows, tap_dims, strict=True)
        ]
        numbers = flat_index(windows, taps, winner.dtype)
        cells = if_won(cells, jnp.expand_dims(as_rows(winner, spans), tap_dims), numbers)
    lengths = dict(zip(tap_dims, windows, strict=True))
    shape = [lengths.get(dim, size) for dim, size in enumerate(cells.shape)]
    cells = jnp.broadcast_to(cells.astype(dtype), shape)
    # Long rows vectorize in any loop, so the next step, such as a ReLU's gradient, may make them.
    if row_length(values.shape, spans[-1].dim) < LONG_ROW:
        (cells,) = in_one_loop(backend, cells)
    covered = [replace(span, size=span.out * span.window) for span in spans]
    cells = cells.reshape(input_shape(values.shape, covered))
    spare = {span.dim: -span.overhang for span in spans}
    if not any(spare.values()):
        return cells
    pads = [(0, spare.get(dim, 0), 0) for dim in range(cells.ndim)]
    return backend.materialize(lax.pad(cells, np.zeros((), dtype), pads))


def under_values(spans: Sequence[PooledAxis]) -> tuple[Sliding, ...] | None:
    """For an unpool, the tiles of its output that a max pool would have taken each value from."""
    windows = [span.out // span.size for span in spans]
    if not 0 < math.prod(windows) <= MOST_JOINT_TAPS:
        return None
    pairs = zip(spans, windows, strict=True)
    return tuple(Sliding(span.dim, span.out, span.size, window, window) for span, window in pairs)


def taps_of(indices: Array, tiles: Sequence[Sliding]) -> Array:
    """The tap that each flat index names in its own tile, or `NO_TAP` if it lies in another."""
    sizes = [tile.size for tile in tiles]
    indices = indices.astype(np.int32) if indices.dtype.itemsize < 4 else indices
    corners = [along(starts(tile), tile.dim, indices.ndim) for tile in tiles]
    distance = indices - flat_index(sizes, corners, indices.dtype)
    hits = (distance == flat_index(sizes, at, indices.dtype) for at in every_tap(tiles))
    found = sum(hit.astype(np.int32) * (tap - NO_TAP) for tap, hit in enumerate(hits)) + NO_TAP
    return jnp.where(indices < 0, NO_WINNER, found).astype(SmallWindows.winner_dtype)
