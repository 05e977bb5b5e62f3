"""`segment_ids` and `num_segments`: a result for each segment, or windows inside each document."""

from bisect import bisect
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypedDict

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpool._backends.taps import count_along
from jaxpool._geometry.borders import repeated_cell
from jaxpool._geometry.filters import Blur
from jaxpool._geometry.limits import INT32_LIMIT, check_growth, check_indexable
from jaxpool._geometry.sizes import ceil_div
from jaxpool._geometry.spans import PooledAxis, Runs, Segments, Sliding
from jaxpool._geometry.windows import Windows
from jaxpool._options.view import AxisView, window_sizes
from jaxpool._reductions.domain import Domain, GroupDomain
from jaxpool._reductions.dtypes import as_indices
from jaxpool._reductions.extremes.groups import GroupExtremes
from jaxpool._reductions.gathering.copies import take
from jaxpool._reductions.materialize import materialize
from jaxpool._reductions.scans import Running

# Windows that overlap more than this are pooled at every cell, where the reduction can do that.
_MOST_UNFOLDED_OVERLAP = 4


class SegmentOptions(TypedDict, total=False):
    segment_ids: ArrayLike | None
    num_segments: int | None


def checked(segment_ids: ArrayLike) -> Array:
    return as_indices(segment_ids, "segment_ids")


def by_segment(span: PooledAxis, ids: Array, count: int) -> AxisView:
    check_growth("`num_segments`", (span.size,), (count,))
    ids = jnp.where((ids >= 0) & (ids < count), ids, count)
    return AxisView(span, groups=Segments(span.dim, span.size, count, ids))


def grouped(domain: Domain, groups: Segments | Runs) -> GroupDomain:
    """A cell that is not kept gets an id that is in no window."""
    if domain.keep is not None:
        nowhere = groups.out if isinstance(groups, Segments) else 0
        groups = replace(groups, ids=jnp.where(domain.keep, groups.ids, nowhere))
    # A window that stays in its run must still tell a masked cell from padding.
    mask = domain.mask if isinstance(groups, Runs) else None
    rest = {name: getattr(domain, name) for name in ("ndim", "sizes", "min_count", "fill_value")}
    return GroupDomain(groups, mask=mask, **rest)


class _Placed(NamedTuple):
    """For each window: its document's first cell and length, and its own number in there."""

    first: Array
    length: Array
    number: Array


@dataclass(frozen=True)
class Packing:
    """Windows over an axis in which each run of equal ids is a document."""

    regions: Windows | Blur
    span: Sliding
    num_segments: int | None

    @property
    def out(self) -> int:
        """The most windows that the documents of one row can have."""
        size = self.span.size
        if self._surplus <= 0:
            return self.span.out
        if self.num_segments is None:
            raise ValueError(
                "With this padding, the documents of a row can have more windows than the row "
                "has. Pass `num_segments`, the most runs of equal `segment_ids` in a row."
            )
        out = (size + min(self.num_segments, size) * self._surplus) // self._stride
        check_growth("`num_segments`", (size,), (out,))
        return out

    def view(self, ids: Array, mode: str | None, takes_runs: bool) -> AxisView:
        runs = self._runs(ids)
        # With more padding than this, a window would belong to no cell of its document.
        if takes_runs and not mode and self._surplus < self._stride:
            if self._keeps_every_cell:
                return self._at_every_cell(runs)
            if self._overlaps:
                return self._selected(runs)
        return self._unfolded(runs, mode)

    def ids_of_windows(self, ids: Array) -> Array:
        placed = self._placed(self._runs(ids))
        return jnp.where(self._exists(placed), take(ids, placed.first, self.span.dim), -1)

    @property
    def _stride(self) -> int:
        return min(self.regions.strides[0], INT32_LIMIT)

    @property
    def _surplus(self) -> int:
        """Under every size rule, n cells have `(n + surplus) // stride` windows."""

        def windows(cells: int) -> int:
            return self.regions.fit(0, cells).out

        next_step = bisect(range(self._stride + 1), windows(0), key=windows)
        return (windows(0) + 1) * self._stride - next_step

    @property
    def _overlaps(self) -> bool:
        return self.span.window > _MOST_UNFOLDED_OVERLAP * self._stride

    @property
    def _keeps_every_cell(self) -> bool:
        return self._stride == 1 and self._surplus == 0

    def _runs(self, ids: Array) -> _Placed:
        """Each cell, as if it were a window."""
        dim, size = self.span.dim, self.span.size
        cells = count_along(size, dim, ids.ndim)
        first = Running(dim, "max")(jnp.where(ids != jnp.roll(ids, 1, dim), cells, 0))
        stops = jnp.where(ids != jnp.roll(ids, -1, dim), cells + 1, size)
        return _Placed(first, Running(dim, "min", reverse=True)(stops) - first, cells - first)

    def _first_windows(self, runs: _Placed) -> tuple[Array, Array]:
        """For each cell, the windows of all earlier documents, and at a last cell of its own."""
        is_last = jnp.roll(runs.number, -1, self.span.dim) == 0
        own = jnp.where(is_last, self._windows(runs.number + 1), 0)
        return Running(self.span.dim, "add")(own) - own, own

    def _placed(self, runs: _Placed) -> _Placed:
        """The windows of each document follow those of the one before."""
        if self._keeps_every_cell:
            return runs
        dim, out, (earlier, own) = self.span.dim, self.out, self._first_windows(runs)
        slots = Segments(dim, self.span.size, out, jnp.where(own > 0, earlier.clip(max=out), out))
        # A document writes the number of its last cell into its first slot, and so into the rest.
        last = Running(dim, "max")(GroupExtremes("max")(runs.first + runs.number, slots).clip(0))
        first = take(runs.first, last, dim)
        number = count_along(out, dim, first.ndim) - take(earlier, last, dim)
        return _Placed(first, last + 1 - first, number)

    def _windows(self, length: Array) -> Array:
        return self.regions.fit(0, length).out.clip(0)

    def _copies(self, runs: _Placed) -> list[Array]:
        """Where each cell lies among the unfolded windows, if those have no dilation or border."""
        window, own = self.span.window, self._windows(runs.length)
        earlier, _ = self._first_windows(runs)
        last, tap = jnp.divmod(runs.number + self.regions.fit(0, runs.length).low, self._stride)

        def copy(back: int) -> Array:
            number, its_tap = last - back, tap + back * self._stride
            exists = (number >= 0) & (number < own.clip(max=self.out - earlier))
            return jnp.where(exists & (its_tap < window), (earlier + number) * window + its_tap, -1)

        return [copy(back) for back in range(ceil_div(window, self._stride))]

    def _exists(self, placed: _Placed) -> Array:
        return placed.number < self.regions.fit(0, placed.length).out

    def _start(self, placed: _Placed) -> Array:
        """Where each window starts in its document."""
        return placed.number * self._stride - self.regions.fit(0, placed.length).low

    def _at_every_cell(self, runs: _Placed) -> AxisView:
        low = self.regions.fit(0, 1).low
        span = replace(self.span, out=self.span.size, stride=1, low=low)
        fit = self.regions.fit(0, runs.length)
        sizes = window_sizes(span, runs.number - low, runs.length, fit, None)
        return AxisView(span, sizes=sizes, groups=Runs(span, runs.first + 1, runs.first + 1))

    def _selected(self, runs: _Placed) -> AxisView:
        placed = self._placed(runs)
        cells = placed.first + self._start(placed) + self.regions.fit(0, 1).low
        select = partial(take, cells=cells, dim=self.span.dim)
        return replace(self._at_every_cell(runs), select=select, exists=self._exists(placed))

    def _unfolded(self, runs: _Placed, mode: str | None) -> AxisView:
        """Each window gets a copy of its cells."""
        span, out, placed = self.span, self.out, self._placed(runs)
        check_indexable((out, span.window))
        check_growth(
            "`segment_ids`, with a copy of each window,", (span.size,), (out * span.window,)
        )
        tiles = Sliding(
            span.dim, out * span.window, out, span.window, span.window, weights=span.weights
        )
        dim, fit, start = span.dim, self.regions.fit(0, placed.length), self._start(placed)
        # Computed inside the loop over the taps or of a pool, these would keep it scalar.
        start, exists = materialize(start), materialize(self._exists(placed))
        by_tap = partial(jnp.expand_dims, axis=dim + 1)
        cells = by_tap(start) + count_along(span.window, dim + 1, start.ndim + 1) * span.dilation
        length = by_tap(placed.length)
        if mode:
            real = cells < by_tap(placed.length + fit.high)
            cells = repeated_cell(cells, length, mode)
        else:
            real = (cells >= 0) & (cells < length)
        tables = lax.optimization_barrier((by_tap(placed.first) + cells, real & by_tap(exists)))
        source, real = (lax.collapse(table, dim, dim + 2) for table in tables)
        copies = [] if mode or span.dilation > 1 or self._overlaps else self._copies(runs)
        return AxisView(
            tiles,
            partial(take, cells=source, dim=dim, copies=copies),
            lambda positions: take(source, positions, dim),
            real,
            window_sizes(span, start, placed.length, fit, mode),
            exists=exists,
        )
