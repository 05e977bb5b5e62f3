"""`padding_mode`: padding that repeats cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypedDict

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxpool._backends.arithmetic import transpose_of
from jaxpool._backends.base import Backend
from jaxpool._backends.taps import Positions, count_along, take_along
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.borders import BorderModes, repeated_cell
from jaxpool._geometry.limits import check_growth
from jaxpool._geometry.spans import PooledAxis, Sliding, input_shape
from jaxpool._options.view import AxisView
from jaxpool._reductions.gathering.copies import Copies

# Each rotation exchanges one halo. A mirrored border takes one per cell, so a wide one is not sent.
_MOST_ROTATIONS = 8


class BorderOptions(TypedDict, total=False):
    padding_mode: str | Sequence[str | None] | None


def views(spans: Sequence[PooledAxis], modes: BorderModes) -> list[AxisView]:
    found, borders = [], []
    for span, mode in zip(spans, modes, strict=True):
        if not (mode and isinstance(span, Sliding)):
            found.append(AxisView(span))
            continue
        border = _Border(span, mode)
        check_growth("`padding_mode`", (span.size,), (border.extended_span.size,))
        found.append(AxisView(border.extended_span, source=border.source))
        borders += [border] * bool(span.low or border.high)
    # One kernel adds them all, so that its transpose copies the cotangent only once.
    return [replace(found[0], rearrange=_Extend(tuple(borders))), *found[1:]] if borders else found


@dataclass(frozen=True)
class _Extend(Copies):
    borders: tuple[_Border, ...]

    def results(self, x: Array) -> ShapeDtypeStruct:
        spans = [border.extended_span for border in self.borders]
        return ShapeDtypeStruct(input_shape(x.shape, spans), x.dtype)

    def run(self, backend: Backend, x: Array) -> Array:
        return reduce(lambda x, border: border.extended(backend, x), self.borders, x)

    def run_transposed(self, backend: Backend, cotangent: Array, shape: Shape, *_: Array) -> Array:
        if not backend.gathers_rows(shape, min(border.span.dim for border in self.borders)):
            return super().run_transposed(backend, cotangent, shape)
        cotangent = reduce(lambda x, border: border.folded(x), self.borders, cotangent)
        # Fused with the cut, the updates would no longer be made in place.
        cotangent = lax.optimization_barrier(cotangent)
        for span in (border.span for border in self.borders):
            cotangent = lax.slice_in_dim(cotangent, span.low, span.low + span.size, axis=span.dim)
        return cotangent


@dataclass(frozen=True)
class _Border:
    """The declared padding of `span` becomes cells. The overhang of a ceil rule does not."""

    span: Sliding
    mode: str

    @property
    def high(self) -> int:
        return min(self.span.high, max(self.span.overhang, 0))

    @property
    def extended_span(self) -> Sliding:
        return replace(self.span, size=self.span.low + self.span.size + self.high, low=0, high=0)

    def source(self, position: Positions) -> Positions:
        """The cell that a position of the extended axis holds."""
        return repeated_cell(position - self.span.low, self.span.size, self.mode)

    def extended(self, backend: Backend, x: Array) -> Array:
        dim = self.span.dim
        if backend.sharded:
            return self._by_rotations(x)
        if not backend.gathers_rows(x.shape, dim):
            return self._by_joining(x)
        positions = count_along(self.extended_span.size, dim, x.ndim)
        return take_along(x, self.source(positions), dim, True)

    def folded(self, cotangent: Array) -> Array:
        """Adds the border to the cells that it repeats, in place."""
        dim, low = self.span.dim, self.span.low
        thin = self._ends(cotangent, low, self.high)
        like = lax.slice_in_dim(thin, low, thin.shape[dim] - self.high, axis=dim)
        ends = transpose_of(self._padded, thin, like.shape)
        half = ends.shape[dim] // 2
        # An update that still read the whole cotangent would make XLA copy it.
        first, last = lax.optimization_barrier(lax.split(ends, (half, ends.shape[dim] - half), dim))
        cotangent = lax.dynamic_update_slice_in_dim(cotangent, first, low, dim)
        start = low + self.span.size - last.shape[dim]
        return lax.dynamic_update_slice_in_dim(cotangent, last, start, dim)

    def _ends(self, x: Array, before: int = 0, after: int = 0) -> Array:
        """`x`, which has these borders already, without the cells that none repeats."""
        cut = partial(lax.slice_in_dim, axis=self.span.dim)
        reach = max(self.span.low, self.high) + 1
        if 2 * reach >= self.span.size:
            return x
        ends = cut(x, 0, before + reach), cut(x, -reach - after, None)
        return lax.concatenate(ends, self.span.dim)

    def _padded(self, x: Array) -> Array:
        pads = [(self.span.low, self.high) if d == self.span.dim else (0, 0) for d in range(x.ndim)]
        return jnp.pad(x, pads, self.mode)

    def _by_joining(self, x: Array) -> Array:
        """`jnp.pad` copies its operand once for each side, so it is given only the two ends."""
        dim, padded = self.span.dim, self._padded(self._ends(x))
        cut, last = partial(lax.slice_in_dim, padded, axis=dim), padded.shape[dim] - self.high
        return lax.concatenate([cut(0, self.span.low), x, cut(last, None)], dim)

    def _by_rotations(self, x: Array) -> Array:
        """XLA gathers a sharded axis to join anything to it, but it can pad it and rotate it."""
        dim, low, size = self.span.dim, self.span.low, self.extended_span.size
        outside = *range(low), *range(size - self.high, size)
        distances = {(self.source(position) + low - position) % size for position in outside}
        if len(distances) > _MOST_ROTATIONS:
            return self._by_joining(x)
        pads = [(low, self.high, 0) if d == dim else (0, 0, 0) for d in range(x.ndim)]
        result = padded = lax.pad(x, np.zeros((), x.dtype), pads)
        positions = count_along(size, dim, x.ndim)
        wanted = (self.source(positions) + low - positions) % size
        for distance in sorted(distances):
            # Unlike `jnp.roll`, a split and a join are still a rotation once they are transposed.
            parts = lax.split(padded, (distance, size - distance), dim)
            result = jnp.where(wanted == distance, lax.concatenate(parts[::-1], dim), result)
        return result
