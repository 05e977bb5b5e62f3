"""The passes that carry out one stage of a plan."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._backends import reduce_window, slices
from jaxpool._backends.arithmetic import COMBINE, Elementwise, Op, identity, scaled, ties
from jaxpool._backends.base import Backend
from jaxpool._backends.fused import gathers
from jaxpool._backends.plan import SmallWindows, WholeAxes
from jaxpool._backends.taps import (
    NO_WINNER,
    Located,
    along,
    count_along,
    every_tap,
    every_window,
    flat_index,
    tap_range,
    weighted,
    where_occupied,
)
from jaxpool._geometry.limits import check_indexable
from jaxpool._geometry.sizes import may_exceed
from jaxpool._geometry.spans import Binned, Sliding, input_shape

# With more taps than a 3x3 window, finding each one's cell is more work than reading the cotangent.
_MOST_PADDED_TAPS = 9
# Each cell tests every padded tap, though only one in a stride can reach it.
_LONGEST_PADDED_STRIDE = 4
# XLA's GPU compiler stores costly terms before it reduces more of them than this at once.
_MOST_FUSED_TERMS = 256


class Passes(ABC):
    """`Backend`'s methods for a single stage, whose winners are one array of tap numbers."""

    @abstractmethod
    def reduce(self, x: Array, op: Op) -> Array:
        """Max or min."""

    @abstractmethod
    def add(self, x: Array, dtype: DTypeLike, finish: Elementwise) -> Array:
        """Sums in `dtype`, and applies `finish` in the same pass."""

    @abstractmethod
    def reduce_with_winner(self, x: Array, op: Op) -> tuple[Array, Array]:
        """The max or min, and the number of the first tap that holds it."""

    @abstractmethod
    def pick(self, x: Array, winner: Array) -> Array:
        """The value of `x` at each winner, and 0 where there is none."""

    @abstractmethod
    def transpose(
        self, cotangent: Array, winner: Array | None, dtype: DTypeLike, scale: Array | None = None
    ) -> Array:
        """The transpose of `pick`, or without winners of `add`, applied to `cotangent * scale`."""


@dataclass(frozen=True)
class WindowPasses(Passes):
    """For `SmallWindows`: each tap is an array shaped like the output."""

    backend: Backend
    spans: tuple[Located, ...]

    def reduce(self, x: Array, op: Op) -> Array:
        return reduce(COMBINE[op], self.read(x, op))

    def add(self, x: Array, dtype: DTypeLike, finish: Elementwise) -> Array:
        return finish(self._total(x, dtype))

    def reduce_with_winner(self, x: Array, op: Op) -> tuple[Array, Array]:
        """One chain of selects gives both, so that they share a pass and each tap is read once."""
        best, *later = self.read(x, op)
        # Padding never beats anything, so where nothing does the first real tap has won.
        firsts = [along(tap_range(span)[0], span.dim, x.ndim) for span in self.spans]
        first = flat_index([span.window for span in self.spans], firsts, SmallWindows.winner_dtype)
        winner = jnp.broadcast_to(first, best.shape)
        for number, value in enumerate(later, 1):
            wins = ~(value <= best if op == "max" else value >= best) & (best == best)
            best, winner = jnp.where(wins, value, best), jnp.where(wins, number, winner)
        return best, where_occupied(winner, self.spans, NO_WINNER)

    def pick(self, x: Array, winner: Array) -> Array:
        picked = jnp.zeros(winner.shape, x.dtype)
        # No winner misses the cells, so the cheapest way to read those taps will do.
        for number, value in enumerate(self.read(x, "max")):
            picked = jnp.where(winner == number, value, picked)
        return picked

    def transpose(
        self, cotangent: Array, winner: Array | None, dtype: DTypeLike, scale: Array | None = None
    ) -> Array:
        cotangent = scaled(cotangent, scale)
        if self._has_tables:
            return gathers.transpose(cotangent, winner, self.spans, False).astype(dtype)
        if self._sends_by_phases:
            phases = slices.transpose_by_phases(cotangent, winner, self.sliding).astype(dtype)
            return slices.join_phases(phases, self.sliding)
        return slices.transpose_by_taps(cotangent, winner, self.sliding).astype(dtype)

    def reduce_taps[Arrays](
        self, function: Callable[..., Arrays], x: Array, *windows: Array
    ) -> Arrays:
        return function(self.read(x, "add"), *windows)

    def read(
        self, x: Array, op: Op, prepare: Elementwise = jnp.asarray, fill: np.ndarray | None = None
    ) -> list[Array]:
        """Every tap, prepared.

        One that misses the cells is `fill`, by default the identity of `op`. For a max or a min it
        may repeat a real tap instead.
        """
        fill = identity(op, x.dtype) if fill is None else fill
        if not self._has_tables:
            return slices.read(x, self.sliding, prepare, fill)
        return gathers.read(x, self.spans, prepare, fill if op == "add" else None, False)

    def _total(self, x: Array, dtype: DTypeLike) -> Array:
        values = self.read(x, "add", lambda tap: tap.astype(dtype), np.zeros((), dtype))
        windows = every_window(self.spans, x.ndim)
        terms = zip(values, every_tap(self.spans), strict=True)
        return reduce(lax.add, (weighted(value, self.spans, at, windows) for value, at in terms))

    @property
    def _sends_by_phases(self) -> bool:
        """A stride has as many phases, so one longer than its axis would only waste memory."""
        stride = max(span.stride for span in self.sliding)
        taps = math.prod(span.window for span in self.spans)
        pays = stride > _LONGEST_PADDED_STRIDE or (stride > 1 and taps > _MOST_PADDED_TAPS)
        short = all(span.stride <= span.size for span in self.sliding)
        return pays and short and not self.backend.sharded

    @property
    def _has_tables(self) -> bool:
        return any(isinstance(span, Binned) for span in self.spans)

    @property
    def sliding(self) -> tuple[Sliding, ...]:
        return tuple(span for span in self.spans if isinstance(span, Sliding))


@dataclass(frozen=True)
class WholeAxisPasses(Passes):
    """For `WholeAxes`: plain reductions and broadcasts."""

    backend: Backend
    spans: tuple[Sliding, ...]

    def reduce(self, x: Array, op: Op) -> Array:
        return reduce_window.reduce_windows(x, self.spans, op)

    def add(self, x: Array, dtype: DTypeLike, finish: Elementwise) -> Array:
        return finish(reduce_window.reduce_windows(x.astype(dtype), self.spans, "add"))

    def reduce_with_winner(self, x: Array, op: Op) -> tuple[Array, Array]:
        """One reduction of values with their numbers, so that the two cannot disagree."""

        def better(a: Sequence[Array], b: Sequence[Array]) -> tuple[Array, Array]:
            beats = a[0] > b[0] if op == "max" else a[0] < b[0]
            first = beats | (ties(a[0], b[0]) & ((a[1] < b[1]) | ~ties(b[0], a[0])))
            return lax.select(first, a[0], b[0]), lax.select(first, a[1], b[1])

        dims = [span.dim for span in self.spans]
        numbers = jnp.broadcast_to(self._tap_numbers(x.ndim), x.shape)
        start = identity(op, x.dtype), identity("min", numbers.dtype)
        best, winner = lax.reduce((x, numbers), start, better, dims)
        return lax.expand_dims(best, dims), lax.expand_dims(winner, dims)

    def pick(self, x: Array, winner: Array) -> Array:
        chosen = jnp.where(winner == self._tap_numbers(x.ndim), x, jnp.zeros_like(x))
        if x.dtype == np.bool_:
            return self.reduce(chosen, "max")
        return self.add(chosen, x.dtype, lambda total: total)

    def transpose(
        self, cotangent: Array, winner: Array | None, dtype: DTypeLike, scale: Array | None = None
    ) -> Array:
        cotangent = scaled(cotangent, scale).astype(dtype)
        if winner is None:
            return jnp.broadcast_to(cotangent, input_shape(cotangent.shape, self.spans))
        return jnp.where(winner == self._tap_numbers(cotangent.ndim), cotangent, 0)

    def add_terms(self, terms: Array) -> Array:
        first, *rest = self.spans
        if not rest or not may_exceed(math.prod(s.size for s in self.spans), _MOST_FUSED_TERMS):
            return self.add(terms, terms.dtype, jnp.asarray)
        rows = lax.optimization_barrier(reduce_window.reduce_windows(terms, [first], "add"))
        return reduce_window.reduce_windows(rows, rest, "add")

    def _tap_numbers(self, ndim: int) -> Array:
        sizes = tuple(span.size for span in self.spans)
        check_indexable(sizes)
        cells = [count_along(span.size, span.dim, ndim) for span in self.spans]
        return flat_index(sizes, cells, WholeAxes.winner_dtype)
