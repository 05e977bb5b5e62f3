"""Lp norms, from powers of each cell relative to the greatest of its window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxpool._backends.terms import Reduce, Shortcut
from jaxpool._reductions.domain import Domain
from jaxpool._reductions.dtypes import as_real_floats
from jaxpool._reductions.statistics.arithmetic import (
    exponent_bits,
    in_units_of,
    is_moderate,
    log_ratio,
    power,
    scale_of,
)
from jaxpool._reductions.statistics.base import Statistic, Summary
from jaxpool._reductions.statistics.running import evaluate
from jaxpool._reductions.sums.pools import total

# Up to this power, a ratio of 4 is harmless, so the scale may be a power of two.
_HIGHEST_QUICK_POWER = 16
# Below this power, a ratio too small for a float still counts.
_LOWEST_QUICK_POWER = 0.25
_LEAST_PLAIN_TERM = 1e-30


def norm(x: Array, domain: Domain, p: float) -> Array:
    x, dtype = as_real_floats(x)
    if p != 1 and not math.isinf(p):
        return evaluate(Norm(p), x, domain).astype(dtype)
    # Unlike `abs`, this has a zero gradient at zero.
    magnitude = jnp.where(x < 0, -x, jnp.where(x == 0, 0, x))
    if p == 1:
        return total(magnitude, domain).astype(dtype)
    if domain.weights is not None:
        magnitude = jnp.where(domain.weights == 0, 0, magnitude)
    largest = domain.extremes(magnitude, "max")
    return jnp.where(largest < 0, 0, largest).astype(dtype)


@dataclass(frozen=True)
class Norm(Statistic):
    """`scale * total ** (1 / p)`, where `total = sum(w * abs(x / scale) ** p)`.

    In a later stage, a part is one cell that holds its scale and weighs its total. The total is
    divided by a parameter, if there is one.

    Attributes:
        floor: Cells are raised to this as they are read. All must count, and have no weights.
    """

    p: float
    floor: float | None = None

    @property
    def quick(self) -> bool:
        return _LOWEST_QUICK_POWER <= self.p <= _HIGHEST_QUICK_POWER

    def summary(self, reduce: Reduce, *_: Array) -> Summary:
        def size(part: Summary) -> Array:
            x = part.if_it_counts(self._read(part))
            return exponent_bits(x) if self.quick else abs(x)

        def term(part: Summary, scale: Array) -> Array:
            return part.weighted(self._power(self._read(part), scale, self.p, signed=False))

        greatest = reduce("max", size)
        if self.quick:
            scale = scale_of(greatest)
        else:
            scale = jnp.where(greatest == 0, 1, greatest.clip(max=jnp.finfo(greatest.dtype).max))
        return Summary((scale,), (reduce("add", term, scale),))

    def shortcut(self, cells: Summary, *_: Array) -> Shortcut | None:
        def formula(reduce: Reduce) -> tuple[Summary, Array]:
            size = abs if self.p % 2 and not self.floor else jnp.asarray
            total = reduce("add", lambda cell: power(size(self._read(cell)), self.p))
            return Summary((jnp.ones_like(total),), (total,)), is_moderate(total)

        right_on_zeros = self.quick and (not self.floor or self.floor**self.p > _LEAST_PLAIN_TERM)
        return Shortcut(formula, self.p == 2) if right_on_zeros and not cells.sums else None

    def value(self, window: Summary, *share: Array) -> Array:
        (scale,), mean = window.origin, math.prod(share, start=window.sums[0])
        if self.p > 1:
            return scale * power(mean, 1 / self.p)
        # The whole root could overflow before a small scale brings it back.
        half = power(mean, 0.5 / self.p)
        return scale * half * half

    def slopes(
        self, part: Summary, tangents: Sequence[Array], window: Summary, *_: Array
    ) -> Sequence[Array]:
        slope = self._power(self._read(part), window.origin[0], self.p - 1, signed=True)
        if self.floor:
            slope = jnp.where(part.origin[0] < self._read(part), 0, slope)
        return [part.guarded(slope) * tangents[0]]

    def tangent(self, window: Summary, sums: Sequence[Array], *share: Array) -> Array:
        mean = math.prod(share, start=window.sums[0])
        return math.prod(share, start=power(mean, 1 / self.p - 1)) * sums[0]

    def _read(self, part: Summary) -> Array:
        is_cell = not part.sums
        return jnp.maximum(part.origin[0], self.floor) if self.floor and is_cell else part.origin[0]

    def _power(self, x: Array, scale: Array, p: float, signed: bool) -> Array:
        """`abs(x / scale) ** p`, with the sign of `x` if `signed`, and 0 where `x` is 0."""
        if self.quick and p >= 1 and p % 2 == signed:
            return power(in_units_of(scale, x), p)
        if self.quick and p >= _LOWEST_QUICK_POWER:
            term = power(in_units_of(scale, abs(x)), p)
        else:
            size = jnp.where(x == 0, scale, abs(x))
            exponent = jnp.log(size) - jnp.log(scale) if self.quick else log_ratio(size, scale)
            term = jnp.where(x == 0, 0, jnp.exp(p * exponent))
        return jnp.where(x < 0, -term, term) if signed else term
