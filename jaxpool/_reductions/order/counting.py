"""Order statistics of many cells, found one bit at a time by counting.

The key of rank r is the greatest threshold that at most r keys of the window are below. Each of
its bits takes one pass, so memory and program size do not follow the window's volume.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.arithmetic import COMBINE, Op, identity
from jaxpool._backends.base import Backend
from jaxpool._backends.taps import count_along
from jaxpool._geometry.limits import INT32_LIMIT
from jaxpool._geometry.sizes import ceil_div
from jaxpool._geometry.spans import Segments, Sliding, output_shape
from jaxpool._reductions.order.base import Search
from jaxpool._reductions.order.keys import Bounds, greatest_key, least_key, within
from jaxpool._reductions.order.ranks import PerWindow, Position

# Of a cell's key, the cell's number, and one or more values of its window.
type Term[Values] = Callable[[Array, Array, Values], Array]

# The taps that one trip of a loop reads. Fewer would spend the time on storing the running count.
_TAPS_PER_TRIP = 16


@dataclass(frozen=True)
class Counter(Search):
    """A subclass says how the cells of a window are visited."""

    backend: Backend
    keys: Array

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """That of an array with a value per window."""

    @property
    @abstractmethod
    def volume(self) -> int:
        """The cells' numbers are below this."""

    @abstractmethod
    def reduce[V](self, op: Op, term: Term[V], each: Sequence[V]) -> Sequence[Array]:
        """Reduces `term` over every window, for `each` of these."""

    def keys_at(self, positions: Sequence[Position]) -> list[Array]:
        least, bits = least_key(self.keys.dtype), 8 * self.keys.dtype.itemsize
        firsts = self._search(
            lambda thresholds: self.count(lambda key, _, threshold: key < threshold, thresholds),
            self._per_window(least),
            bits,
            [position.ranks[0] for position in positions],
        )
        # A second rank is at most 1 later, so it holds the same key or the next one.
        keys, neighbours = [], zip(self.count_up_to(firsts), self.next_above(firsts), strict=True)
        for position, first, (count, above) in zip(positions, firsts, neighbours, strict=True):
            keys += [first, *(jnp.where(count > rank, first, above) for rank in position.ranks[1:])]
        return self.with_nan(keys, self.least())

    def numbers_of(self, keys: Sequence[Array], ranks: Sequence[Array]) -> list[Array]:
        below = self.count(lambda key, _, found: key < found, keys)
        # Each is the first cell with its key that has so many such cells before it.
        ties = [rank - count for rank, count in zip(ranks, below, strict=True)]

        def tied_before(key: Array, number: Array, wanted: tuple[Array, Array]) -> Array:
            return (key == wanted[0]) & (number < wanted[1])

        def tied_from(key: Array, number: Array, wanted: tuple[Array, Array]) -> Array:
            return jnp.where((key == wanted[0]) & (number >= wanted[1]), number, INT32_LIMIT)

        # Without ties there is nothing to search. Devices that share a batch need not agree on it.
        searches = self.backend.sharded or jnp.stack(ties).any().astype(np.int32)
        starts = self._search(
            lambda thresholds: self.count(tied_before, list(zip(keys, thresholds, strict=True))),
            self._per_window(np.zeros((), np.int32)),
            searches * (self.volume - 1).bit_length(),
            ties,
        )
        return list(self.reduce("min", tied_from, list(zip(keys, starts, strict=True))))

    def least(self) -> Array:
        return self.reduce("min", lambda key, *_: key, [None])[0]

    def next_above(self, thresholds: Sequence[Array]) -> Sequence[Array]:
        greatest = greatest_key(self.keys.dtype)
        return self.reduce("min", lambda key, _, t: jnp.where(key > t, key, greatest), thresholds)

    def count_up_to(self, thresholds: Sequence[Array]) -> list[Array]:
        return self.count(lambda key, _, threshold: key <= threshold, thresholds)

    def count[V](self, holds: Term[V], each: Sequence[V]) -> list[Array]:
        totals = self.reduce("add", lambda *all_: holds(*all_).astype(self._count_dtype), each)
        return [total.astype(np.int32) for total in totals]

    def _search(
        self,
        count_below: Callable[[list[Array]], list[Array]],
        start: Array,
        bits: int | Array,
        ranks: Sequence[PerWindow],
    ) -> list[Array]:
        """For each rank, the greatest threshold from `start` on with at most so many below it."""

        def try_bit(step: Array, thresholds: list[Array]) -> list[Array]:
            # The top bit of a signed key wraps around, from the least value to 0.
            bit = jnp.ones((), start.dtype) << (bits - 1 - step).astype(start.dtype)
            counts = count_below([threshold + bit for threshold in thresholds])
            tried = zip(thresholds, counts, ranks, strict=True)
            return [jnp.where(count <= rank, t + bit, t) for t, count, rank in tried]

        return lax.fori_loop(np.int32(0), jnp.int32(bits), try_bit, [start] * len(ranks))

    @property
    def _count_dtype(self) -> np.dtype:
        """No wider than the keys if it need not be, so that a vector holds as many of each."""
        like_keys = np.dtype(f"uint{8 * min(self.keys.dtype.itemsize, 4)}")
        return np.promote_types(like_keys, np.min_scalar_type(self.volume + _TAPS_PER_TRIP))

    def _per_window(self, value: np.ndarray) -> Array:
        return jnp.full_like(self.keys, value, value.dtype, self.shape)


@dataclass(frozen=True)
class RowCounter(Counter):
    """For whole axes, and windows that hardly overlap. Each window's keys lie on a last axis."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.keys.shape[:-1]

    @property
    def volume(self) -> int:
        return self.keys.shape[-1]

    def reduce[V](self, op: Op, term: Term[V], each: Sequence[V]) -> Sequence[Array]:
        dim, size = len(self.shape), self.volume
        numbers, each = count_along(size, dim, dim + 1), jax.tree.map(lambda x: x[..., None], each)
        terms = [term(self.keys, numbers, values) for values in each]
        if len(terms) == 1:
            row = self.backend.terms((Sliding(dim, size, 1, size),), 0)
            return [row.reduce(terms[0], op, jnp.asarray).squeeze(dim)]
        # One reduction of several arrays reads the keys once.
        starts = [identity(op, terms[0].dtype)] * len(terms)
        return lax.reduce(terms, starts, partial(jax.tree.map, COMBINE[op]), [dim])


@dataclass(frozen=True)
class SegmentCounter(Counter):
    segments: Segments

    @property
    def shape(self) -> tuple[int, ...]:
        return output_shape(self.keys.shape, [self.segments])

    @property
    def volume(self) -> int:
        return self.segments.size

    def reduce[V](self, op: Op, term: Term[V], each: Sequence[V]) -> Sequence[Array]:
        cells = self.keys, count_along(self.volume, self.segments.dim, self.keys.ndim)
        terms = self.backend.terms(self.segments, 0)
        return [terms.reduce(cells, op, lambda cell, v: term(cell[0], cell[1], v), v) for v in each]


@dataclass(frozen=True)
class SlidingCounter(Counter):
    """For windows without padding, which a loop reads tap by tap."""

    spans: Sequence[Sliding]
    bounds: Bounds | None

    @property
    def shape(self) -> tuple[int, ...]:
        return output_shape(self.keys.shape, self.spans)

    @property
    def volume(self) -> int:
        return math.prod(span.window for span in self.spans)

    def reduce[V](self, op: Op, term: Term[V], each: Sequence[V]) -> Sequence[Array]:
        trips = ceil_div(self.volume, _TAPS_PER_TRIP)
        taps = ceil_div(self.volume, trips)

        def cell(trip: Array, tap: int) -> tuple[Array, Array]:
            number = trip.astype(np.int32) * taps + tap
            key = within(self.bounds, self._tap(number), number)
            always_exists = (trips - 1) * taps + tap < self.volume
            return key if always_exists else within((0, self.volume), key, number), number

        def with_taps(trip: Array, totals: list[Array]) -> list[Array]:
            cells = [cell(trip, tap) for tap in range(taps)]
            totals = [
                reduce(COMBINE[op], (term(*cell, values) for cell in cells), total)
                for values, total in zip(each, totals, strict=True)
            ]
            return list(self.backend.store(*totals)) if len(totals) > 1 else totals

        start = identity(op, term(*cell(jnp.int32(0), 0), each[0]).dtype)
        totals = [self._per_window(start)] * len(each)
        return lax.fori_loop(np.int32(0), np.int32(trips), with_taps, totals)

    def _tap(self, number: Array) -> Array:
        values = self.keys
        for span in reversed(self.spans):
            window = np.int32(span.window)
            number, tap = lax.div(number, window), lax.rem(number, window)
            reach = (span.out - 1) * span.stride + 1
            values = lax.dynamic_slice_in_dim(
                values, tap * span.dilation, reach, span.dim, allow_negative_indices=False
            )
            if span.out > 1:
                values = lax.slice_in_dim(values, 0, reach, span.stride, span.dim)
        return values
