"""Quantiles: each is one cell of its sorted window, or lies between two neighbours there.

The value needs only the keys of those ranks. A derivative needs to know the cells too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxpool._backends.arithmetic import accumulator, is_float, transpose_of
from jaxpool._backends.base import Backend
from jaxpool._backends.kernel import Kernel
from jaxpool._backends.placement import take_cells
from jaxpool._backends.taps import NO_WINNER, along, flat_index, starts
from jaxpool._backends.winners import Winners
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.limits import check_indexable
from jaxpool._geometry.spans import Segments, Sliding, input_shape
from jaxpool._reductions.domain import Domain
from jaxpool._reductions.dtypes import comparable, mean_dtype
from jaxpool._reductions.extremes.kernels import Pick
from jaxpool._reductions.gathering.copies import Copies
from jaxpool._reductions.order.base import Search, every_rank
from jaxpool._reductions.order.chunks import in_chunks
from jaxpool._reductions.order.keys import from_keys
from jaxpool._reductions.order.ranks import PerWindow, Position, Quantile
from jaxpool._reductions.order.searches import Selection, answer, selection_of

# Of the lower cell, the upper one, and the weight of the upper.
type Interpolation = Callable[[Array, Array, PerWindow], Array]


def quantile(x: Array, domain: Domain, q: float | tuple[float, ...], method: str) -> Array:
    """Several quantiles lie on a new last axis."""
    rules = tuple(Quantile(each, method) for each in (q if isinstance(q, tuple) else [q]))
    values = comparable(x)
    dtype = values.dtype if rules[0].chooses_a_cell else mean_dtype(values.dtype)
    result = Quantiles(rules, dtype)(values, selection_of(domain))
    result = jnp.moveaxis(result, 0, -1) if isinstance(q, tuple) else result.squeeze(0)
    return result.astype(x.dtype) if is_float(x.dtype) else result


@dataclass(frozen=True)
class Quantiles(Kernel):
    """The results of the `rules` lie on a new first axis."""

    rules: tuple[Quantile, ...]
    dtype: np.dtype

    def results(self, x: Array, selection: Selection) -> ShapeDtypeStruct:
        return ShapeDtypeStruct((len(self.rules), *selection.output_shape(x)), self.dtype)

    def run(self, backend: Backend, x: Array, selection: Selection) -> Array:
        def values(search: Search, counts: Array | None) -> list[Array]:
            positions = self.positions(selection, counts)
            keys = search.keys_at(positions)
            return _unless_empty(self.of_keys(keys, x.dtype, positions), counts, 0)

        return jnp.stack(answer(values, backend, x, selection))

    def jvp(self, x: Array, tangent: Array, selection: Selection) -> tuple[Array, Array]:
        (values, _), pooled = _WithCells(self).jvp(x, tangent, selection)
        return values, pooled

    def inline(self, x: Array, selection: Selection) -> Array:
        """The value is read from the cells, so that JAX can differentiate it."""
        if not is_float(x.dtype):
            return super().inline(x, selection)
        _, numbers = _WithCells(self)(lax.stop_gradient(x), selection)
        return self.of_cells(_between, x, numbers, selection)

    def positions(self, selection: Selection, counts: Array | None) -> list[Position]:
        dtype = accumulator(mean_dtype(self.dtype))
        return [rule.position(selection.volume, counts, dtype) for rule in self.rules]

    def of_keys(self, keys: list[Array], dtype: np.dtype, positions: list[Position]) -> list[Array]:
        return self._interpolated(_between, [from_keys(key, dtype) for key in keys], positions)

    def of_cells(
        self, between: Interpolation, x: Array, numbers: Sequence[Array], selection: Selection
    ) -> Array:
        cells = _read(x.astype(accumulator(x.dtype)), numbers, selection)
        positions = self.positions(selection, selection.counts)
        return jnp.stack(self._interpolated(between, cells, positions))

    def _interpolated(
        self, between: Interpolation, cells: Sequence[Array], positions: Sequence[Position]
    ) -> list[Array]:
        rest = iter(cells)
        values = [
            next(rest) if weight is None else between(next(rest), next(rest), weight)
            for _, weight, _ in positions
        ]
        return [value.astype(self.dtype) for value in values]


def _between(lower: Array, upper: Array, weight: PerWindow) -> Array:
    lower, upper = lower.astype(weight.dtype), upper.astype(weight.dtype)
    # A step from the nearer value keeps equal values exact, and is accurate at either end. It
    # overflows only between values of opposite signs.
    gap = upper - lower
    stepped = jnp.where(weight < 0.5, lower + weight * gap, upper - (1 - weight) * gap)
    # A weighted sum takes those, and infinities too unless a weight has been rounded to 0. It also
    # rounds a midpoint as a mean does, but there XLA adds before it halves, which can overflow.
    summed = jnp.maximum(1 - weight, jnp.finfo(weight.dtype).tiny) * lower + weight * upper
    sums = ~jnp.isfinite(gap) | ((weight == 0.5) & jnp.isfinite(lower + upper))
    return jnp.where(weight == 0, lower, jnp.where(sums, summed, stepped))


def _tangent_between(lower: Array, upper: Array, weight: PerWindow) -> Array:
    return (1 - weight) * lower + weight * jnp.where(weight == 0, 0, upper)


@dataclass(frozen=True)
class _WithCells(Kernel):
    """Quantiles, and the number of the cell at each of their ranks, or -1 in an empty window."""

    quantiles: Quantiles

    def results(
        self, x: Array, selection: Selection
    ) -> tuple[ShapeDtypeStruct, list[ShapeDtypeStruct]]:
        def ranks(counts: Array | None) -> list[PerWindow]:
            return every_rank(self.quantiles.positions(selection, counts))

        dtype = np.int8 if selection.is_small else np.int32
        numbers = ShapeDtypeStruct(selection.output_shape(x), dtype)
        count = len(jax.eval_shape(ranks, selection.counts))
        return self.quantiles.results(x, selection), [numbers] * count

    def run(self, backend: Backend, x: Array, selection: Selection) -> tuple[Array, list[Array]]:
        def cells(search: Search, counts: Array | None) -> list[Array]:
            positions = self.quantiles.positions(selection, counts)
            keys, numbers = search.cells_at(positions)
            values = _unless_empty(self.quantiles.of_keys(keys, x.dtype, positions), counts, 0)
            return values + _unless_empty(numbers, counts, NO_WINNER)

        # Keys are compared with the one that was found, so XLA must not compute `x` twice.
        found = answer(cells, backend, lax.optimization_barrier(x), selection)
        count = len(self.quantiles.rules)
        return jnp.stack(found[:count]), found[count:]

    def jvp(
        self, x: Array, tangent: Array, selection: Selection
    ) -> tuple[tuple[Array, list[Array]], Array]:
        values, numbers = self(x, selection)
        pooled = self.quantiles.of_cells(_tangent_between, tangent, numbers, selection)
        return (values, numbers), pooled


def _unless_empty(results: list[Array], counts: Array | None, fill: int) -> list[Array]:
    if counts is None:
        return results
    return [jnp.where(counts > 0, result, jnp.full_like(result, fill)) for result in results]


def _read(x: Array, chosen: Sequence[Array], selection: Selection) -> list[Array]:
    """The values of the `chosen` cells, and 0 where there is none."""
    spans = selection.grouping
    if selection.is_small and isinstance(spans, tuple):
        return [Pick()(x, Winners(spans, x.shape, [each], staged=False)) for each in chosen]
    if isinstance(spans, Segments):
        spans = (Sliding(spans.dim, spans.size, spans.out, window=spans.size, stride=0),)
    check_indexable(tuple(span.size for span in spans))
    # With all ranks in one gather, the gradient is one scatter.
    dim = spans[0].dim
    return jnp.split(_AtTaps(spans)(x, jnp.concatenate(chosen, dim)), len(chosen), dim)


@dataclass(frozen=True)
class _AtTaps(Copies):
    """Gathers taps by number, and 0 for -1. The first pooled axis may list its windows again."""

    spans: tuple[Sliding, ...]

    def results(self, x: Array, numbers: Array) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(numbers.shape, x.dtype)

    def run(self, backend: Backend, x: Array, numbers: Array) -> Array:
        return in_chunks(backend, self.spans, self._gathered, x, numbers)

    def run_transposed(
        self, backend: Backend, cotangent: Array, shape: Shape, *constants: Array
    ) -> Array:
        def scattered(cotangent: Array, numbers: Array) -> Array:
            gather = partial(self._gathered, numbers=numbers)
            return transpose_of(gather, cotangent, input_shape(cotangent.shape, self.spans))

        return in_chunks(backend, self.spans, scattered, cotangent, constants[0])

    def _gathered(self, x: Array, numbers: Array) -> Array:
        taps = jnp.unravel_index(numbers.clip(0), [span.window for span in self.spans])
        cells = []
        for span, tap in zip(self.spans, taps, strict=True):
            first = jnp.tile(starts(span), numbers.shape[span.dim] // span.out)
            cell = along(first, span.dim, x.ndim) + tap * span.dilation
            cells.append(cell.clip(0, span.size - 1))
        index = flat_index([span.size for span in self.spans], cells, np.int32)
        return jnp.where(numbers < 0, 0, take_cells(x, index, self.spans))
