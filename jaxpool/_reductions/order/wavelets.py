"""Order statistics of long windows on one axis, at a cost that does not follow their length.

This is a wavelet matrix that is built and read in the same sweep. For each bit of the key, from
the top, the cells of the axis are stably partitioned: those with a 0 first. A window's cells with a
0 are then still a range, and so are those with a 1. Their counts say which range holds the wanted
rank, and the window follows that one. At the end its range holds equal keys, in their first order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.taps import along, count_along, starts, take_along
from jaxpool._geometry.spans import PooledAxis
from jaxpool._reductions.order.base import every_rank
from jaxpool._reductions.order.counting import SlidingCounter
from jaxpool._reductions.order.keys import least_key
from jaxpool._reductions.order.ranks import Position


class _Query(NamedTuple):
    """Each window wants this `rank` among the cells of `[first, stop)`."""

    first: Array
    stop: Array
    rank: Array


@dataclass(frozen=True)
class Wavelet(SlidingCounter):
    """For windows without dilation."""

    def keys_at(self, positions: Sequence[Position]) -> list[Array]:
        return self._descend([self.keys], positions)[0]

    def cells_at(self, positions: Sequence[Position]) -> tuple[list[Array], list[Array]]:
        keys, cells = self._descend([self.keys, self._cells], positions)
        return keys, [cell - self._starts for cell in cells]

    def _descend(self, arrays: list[Array], positions: Sequence[Position]) -> list[list[Array]]:
        """Each of `arrays` at each rank. The first is the keys."""
        (span,), bits = self.spans, 8 * self.keys.dtype.itemsize
        signed = jnp.issubdtype(self.keys.dtype, jnp.signedinteger)

        def partition(
            level: Array, state: tuple[list[Array], list[_Query]]
        ) -> tuple[list[Array], list[_Query]]:
            arrays, queries = state
            bit = (arrays[0] >> (bits - 1 - level).astype(self.keys.dtype)) & 1
            # A sign bit of 1 sorts first.
            is_low = (bit == 0) != ((level == 0) & signed)
            lows = self._counts(is_low)
            all_lows = lax.index_in_dim(lows, -1, span.dim)

            def moved(cell: Array, lows_before: Array, is_low: Array) -> Array:
                return jnp.where(is_low, lows_before, all_lows + cell - lows_before)

            def followed(query: _Query) -> _Query:
                first, stop = self._before(lows, query.first), self._before(lows, query.stop)
                low = query.rank < stop - first
                rank = jnp.where(low, query.rank, query.rank - (stop - first))
                return _Query(moved(query.first, first, low), moved(query.stop, stop, low), rank)

            targets = moved(self._cells, lows - is_low.astype(np.int32), is_low)
            axis = PooledAxis(span.dim, span.size, span.size)
            arrays = [self.backend.place(each, targets, [axis]) for each in arrays]
            return arrays, list(map(followed, queries))

        first, stop = (self._starts + tap for tap in self.bounds or (0, span.window))
        nans = self._counts((self.keys == least_key(self.keys.dtype)) & self.floats)
        has_nan = self._before(nans, stop) > self._before(nans, first)
        queries = [_Query(first, stop, jnp.where(has_nan, 0, r)) for r in every_rank(positions)]
        arrays, queries = lax.fori_loop(np.int32(0), np.int32(bits), partition, (arrays, queries))
        return [[self._take(each, q.first + q.rank) for q in queries] for each in arrays]

    @property
    def _dim(self) -> int:
        return self.spans[0].dim

    @property
    def _cells(self) -> Array:
        cells = count_along(self.spans[0].size, self._dim, self.keys.ndim)
        return jnp.zeros_like(self.keys, np.int32) + cells

    @property
    def _starts(self) -> Array:
        zeros = self._per_window(np.zeros((), np.int32))
        return zeros + along(starts(self.spans[0]), self._dim, self.keys.ndim)

    def _counts(self, flags: Array) -> Array:
        return self.backend.running(flags.astype(np.int32), self._dim, "add")

    def _before(self, counts: Array, cells: Array) -> Array:
        return jnp.where(cells > 0, self._take(counts, (cells - 1).clip(0)), 0)

    def _take(self, table: Array, cells: Array) -> Array:
        return take_along(table, cells, self._dim, self.backend.rearranges)
