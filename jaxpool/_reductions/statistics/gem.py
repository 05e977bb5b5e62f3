"""The generalized mean, whose exponent may be an array with a gradient."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxpool._backends.terms import Reduce, Shortcut
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.spans import output_shape
from jaxpool._reductions.domain import Domain
from jaxpool._reductions.dtypes import as_real_floats
from jaxpool._reductions.statistics.arithmetic import is_moderate
from jaxpool._reductions.statistics.base import Statistic, Summary
from jaxpool._reductions.statistics.norms import Norm
from jaxpool._reductions.statistics.running import evaluate
from jaxpool._reductions.sums.pools import reciprocal

# Below this p every power is close to 1, and its digits are in its distance from 1.
_SMALL_POWER = 1 / 32


def generalized_mean(
    x: Array, domain: Domain, p: Array | None, eps: float, known_p: float | None = None
) -> Array:
    """Over whole axes or segments. An exponent that is known while tracing spares logarithms."""
    x, dtype = as_real_floats(x)
    raised = jnp.where(x < eps, eps, x)
    if known_p is not None and Norm(known_p).quick:
        weights = domain.weights
        weight = domain.counts(x.dtype) if weights is None else domain.sums(weights, x.dtype)
        # Raised inside the statistic, the cells need not be stored.
        inside = weights is None and domain.keep is None
        norm, cells = (Norm(known_p, eps), x) if inside else (Norm(known_p), raised)
        return evaluate(norm, cells, domain, reciprocal(weight)).astype(dtype)
    exponent = jnp.asarray(known_p if p is None else p).astype(x.dtype)
    exponent = _per_window(exponent, output_shape(x.shape, domain.axes))
    return evaluate(GeneralizedMean(), raised, domain, exponent).astype(dtype)


@dataclass(frozen=True)
class GeneralizedMean(Statistic):
    """`peak * (total / weight) ** (1 / p)`, where `total = sum(w * (x / peak) ** p)`.

    For a small p, 1 is taken from each power.
    """

    neutral = 1
    ignores_neutral = False

    def summary(self, reduce: Reduce, *parameters: Array) -> Summary:
        def term(part: Summary, peak: Array, p: Array) -> Array:
            exponent, small = p * _log_ratio(part, peak), p < _SMALL_POWER
            if len(part.sums) == 1:
                return part.weighted(jnp.where(small, jnp.expm1(exponent), jnp.exp(exponent)))
            own = part.guarded(jnp.exp(exponent)) * part.sums[1]
            return own + jnp.where(small, part.weighted(jnp.expm1(exponent)), 0)

        peak = reduce("max", lambda part: part.if_it_counts(part.origin[0]))
        peak = jnp.where(peak == 0, 1, peak.clip(max=jnp.finfo(peak.dtype).max))
        weight = reduce("add", lambda part: part.sums[0])
        return Summary((peak,), (weight, reduce("add", term, peak, *parameters)))

    def shortcut(self, cells: Summary, *parameters: Array) -> Shortcut:
        def term(cell: Summary, p: Array) -> Array:
            return jnp.exp(p * jnp.log(cell.origin[0])) * cell.sums[0]

        def formula(reduce: Reduce) -> tuple[Summary, Array]:
            weight, total = reduce("add", lambda cell: cell.sums[0]), reduce("add", term, p)
            summary = Summary(
                (jnp.ones_like(total),), (weight, total - jnp.where(small, weight, 0))
            )
            return summary, (is_moderate(total) & ~small) | ((weight == 0) & (total == 0))

        (p,) = parameters
        small = p < _SMALL_POWER
        return Shortcut(formula, True)

    def value(self, window: Summary, *parameters: Array) -> Array:
        (p,) = parameters
        return window.if_it_counts(window.origin[0] * jnp.exp(_log_mean(window, p) / p))

    def slopes(
        self, part: Summary, tangents: Sequence[Array], window: Summary, *parameters: Array
    ) -> Sequence[Array]:
        slope = jnp.exp((parameters[0] - 1) * _log_ratio(part, window.origin[0]))
        return [part.guarded(slope) * tangents[0]]

    def tangent(self, window: Summary, sums: Sequence[Array], *parameters: Array) -> Array:
        (p,) = parameters
        return jnp.exp(_log_mean(window, p) * (1 / p - 1)) * reciprocal(window.sums[0]) * sums[0]


def _log_ratio(part: Summary, peak: Array) -> Array:
    return jnp.log(part.origin[0]) - jnp.log(peak)


def _log_mean(window: Summary, p: Array) -> Array:
    (weight, total), small = window.sums, p < _SMALL_POWER
    mean = total * reciprocal(weight)
    logarithm = jnp.log(jnp.where(small | (weight == 0), 1, mean))
    return jnp.where(small, jnp.log1p(jnp.where(small, mean, 0)), logarithm)


def _per_window(p: Array, shape: Shape) -> Array:
    if p.size == 1:
        return p.reshape((1,) * len(shape))
    if p.ndim != len(shape) or any(m not in (1, n) for m, n in zip(p.shape, shape, strict=True)):
        raise ValueError(f"`p` has shape {p.shape}. Give one value, or broadcast to {shape}.")
    return p
