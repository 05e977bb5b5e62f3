"""Variance and standard deviation, from each cell's distance to the mean of its window."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._backends.terms import Reduce, Shortcut, Term
from jaxpool._reductions.domain import Domain
from jaxpool._reductions.dtypes import as_real_floats
from jaxpool._reductions.statistics.arithmetic import (
    exponent_bits,
    in_units_of,
    inverse_of,
    is_moderate,
    power,
    scale_of,
)
from jaxpool._reductions.statistics.base import Statistic, Summary
from jaxpool._reductions.statistics.running import evaluate
from jaxpool._reductions.sums.pools import reciprocal

# At most one part of a window has more than this share of its weight, however it is rounded.
_DOMINANT = 0.6
# Up to this many deviations from zero, the rounding of a mean is too small to need correcting.
_FURTHEST_PLAIN_MEAN = 32


def variance(x: Array, domain: Domain, ddof: int, root: bool) -> Array:
    floats, dtype = as_real_floats(x)
    rounds = jnp.issubdtype(x.dtype, jnp.integer) and x.itemsize >= floats.itemsize
    weighted = domain.weights is not None
    statistic = Variance(ddof, root, domain.fill(floats.dtype).item(), weighted, rounds)
    return evaluate(statistic, x if rounds else floats, domain).astype(dtype)


@dataclass(frozen=True)
class Variance(Statistic):
    """With `d = (x - centre) / scale`, the sums are the weight, the mean of d and its variance.

    The centre is the mean as a float holds it, so the mean of d is what that leaves out.

    Attributes:
        fill: The result where `ddof` leaves no degree of freedom.
        weighted: The caller gave weights.
        integers: The cells have more digits than a float.
    """

    ddof: int
    root: bool
    fill: float
    weighted: bool
    integers: bool

    ignores_neutral = False
    orders = 2
    purpose = "moments"

    def cells(self, x: Array, weights: Array | None) -> Summary:
        if not self.integers:
            return super().cells(x, weights)
        dtype = as_real_floats(x)[0].dtype
        low = x & (2 ** (8 * x.itemsize - 1 - jnp.finfo(dtype).nmant) - 1)
        (centre,), sums = super().cells((x - low).astype(dtype), weights)
        one, zero = jnp.ones((1,) * x.ndim, dtype), jnp.zeros((1,) * x.ndim, dtype)
        return Summary((centre, one), (*sums, low.astype(dtype), zero))

    def summary(self, reduce: Reduce, *_: Array) -> Summary:
        def mean(term: Term, *window: Array) -> Array:
            def shared(part: Summary, inverse: Array, *window: Array) -> Array:
                return self._guarded(part, term(part, *window)) * (part.sums[0] * inverse)

            return reduce("add", shared, inverse, *window)

        def middle(term: Term, *window: Array) -> Array:
            """The mean, but exact where all terms are equal, so that no rounding is left over."""

            def bits(nothing: int, part: Summary, *window: Array) -> Array:
                return part.if_it_counts(term(part, *window).view(integers.dtype), nothing)

            # Any order shows whether they are equal, and that of integers is the cheapest.
            integers = jnp.iinfo(f"int{8 * weight.itemsize}")
            top = reduce("max", partial(bits, integers.min), *window)
            constant = top == reduce("min", partial(bits, integers.max), *window)
            return lax.stop_gradient(
                jnp.where(constant, top.view(weight.dtype), mean(term, *window))
            )

        weight = reduce("add", lambda part: part.sums[0])
        inverse = reciprocal(weight)
        centre, scale = middle(lambda part: part.origin[0]), scale_of(reduce("max", _magnitude))
        rough = [middle(_distance, centre, scale)] if self.integers else []
        offset, square = (mean(term, centre, scale, *rough) for term in (_distance, _square))
        spread = square - offset * offset
        spread -= lax.stop_gradient(jnp.minimum(spread, 0))
        diversity = [_diversity(reduce, inverse)] if self.unequal else []
        return Summary((centre, scale), (weight, sum(rough, offset), spread, *diversity))

    def shortcut(self, cells: Summary, *_: Array) -> Shortcut | None:
        def formula(reduce: Reduce) -> tuple[Summary, Array]:
            def square(cell: Summary, centre: Array) -> Array:
                # Used as they are in both sums, the weights would be broadcast and stored.
                return ((cell.origin[0] - centre) * jnp.sqrt(cell.sums[0])) ** 2

            weight = reduce("add", lambda cell: cell.sums[0])
            inverse = reciprocal(weight)
            centre = reduce("add", lambda cell: cell.origin[0] * cell.sums[0]) * inverse
            spread = reduce("add", square, centre) * inverse
            diversity = [_diversity(reduce, inverse)] if self.unequal else []
            sums = weight, jnp.zeros_like(centre), spread, *diversity
            in_range = is_moderate(spread) & is_moderate(spread * weight)
            empty = (weight == 0) & (spread == 0)
            near = centre**2 < _FURTHEST_PLAIN_MEAN**2 * spread
            return Summary((centre, jnp.ones_like(centre)), sums), (in_range & near) | empty

        return Shortcut(formula, True) if len(cells.origin) == 1 else None

    def value(self, window: Summary, *_: Array) -> Array:
        scale, correction = window.origin[1], self._correction(window)
        spread = window.sums[2] * correction
        if self.root:
            return jnp.where(correction == 0, self.fill, scale * power(spread, 0.5))
        return jnp.where(correction == 0, self.fill, in_units_of(inverse_of(scale), spread) * scale)

    def slopes(
        self, part: Summary, tangents: Sequence[Array], window: Summary, *_: Array
    ) -> Sequence[Array]:
        """The terms of `sum(w * dx)` and of `sum(w * (d - mean(d)) * dx)`."""
        term = self._guarded(part, _distance(part, *window.origin, window.sums[1])) * tangents[0]
        if len(tangents) > 1:
            term += self._guarded(part, in_units_of(window.origin[1], part.origin[1])) * tangents[1]
        return tangents[0], term

    def tangent(self, window: Summary, sums: Sequence[Array], *_: Array) -> Array:
        correction = self._correction(window)
        slope = power(window.sums[2] * correction, -0.5) if self.root else 2 * window.origin[1]
        slope = jnp.where(correction == 0, 0, slope * correction)
        return slope * (reciprocal(window.sums[0]) * sums[1])

    def _guarded(self, part: Summary, term: Array) -> Array:
        """Masked and missing cells hold 0. Only one that was given no weight may hold anything."""
        return part.guarded(term) if self.weighted else term

    @property
    def unequal(self) -> bool:
        """Whether a fourth sum is `1 - sum(w ** 2) / sum(w) ** 2`, which takes the place of
        `1 - 1 / n`, as in `numpy.cov`."""
        return self.weighted and self.ddof > 0

    def _correction(self, window: Summary) -> Array:
        """What `ddof` multiplies the variance by, and 0 where it leaves no degree of freedom."""
        weight = window.sums[0]
        if self.unequal:
            return reciprocal(jnp.maximum(1 - self.ddof + self.ddof * window.sums[3], 0))
        if self.ddof == 0:
            return (weight != 0).astype(weight.dtype)
        return weight * reciprocal(jnp.maximum(weight - self.ddof, 0))


def _magnitude(part: Summary) -> Array:
    centre, *scale = part.origin
    size = jnp.where(part.sums[2] > 0, scale[0], centre) if scale else centre
    return exponent_bits(part.if_it_counts(size))


def _distance(part: Summary, centre: Array, scale: Array, *offset: Array) -> Array:
    """From a window's centre, or a point `offset` past it, to the mean of a part."""
    # Scaling by a power of two is exact, and afterwards the difference cannot overflow.
    distance = in_units_of(scale, part.origin[0]) - in_units_of(scale, centre)
    if len(part.origin) > 1:
        distance += part.sums[1] * in_units_of(scale, part.origin[1])
    return distance - offset[0] if offset else distance


def _square(part: Summary, centre: Array, scale: Array, *offset: Array) -> Array:
    square = _distance(part, centre, scale, *offset) ** 2
    if len(part.origin) == 1:
        return square
    ratio = in_units_of(scale, part.origin[1])
    return square + part.sums[2] * ratio * ratio


def _diversity(reduce: Reduce, inverse: Array) -> Array:
    """`sum(s * (1 - s))` over the shares s of the weight.

    Where one share is nearly all, as after a sharp softmax, its `1 - s` is the sum of the others.
    """

    def minor(part: Summary, inverse: Array) -> Array:
        share = part.sums[0] * inverse
        return jnp.where(share > _DOMINANT, 0, share)

    def term(part: Summary, inverse: Array, others: Array) -> Array:
        share = part.sums[0] * inverse
        rest = jnp.where(share > _DOMINANT, others, 1 - share)
        return share * (rest + share * part.sums[3] if len(part.sums) > 3 else rest)

    return reduce("add", term, inverse, reduce("add", minor, inverse))
