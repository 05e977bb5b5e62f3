"""Log-sum-exp, from exponentials relative to the greatest cell of each window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpool._backends.terms import Reduce, Shortcut
from jaxpool._reductions.domain import Domain
from jaxpool._reductions.dtypes import as_real_floats, narrowed
from jaxpool._reductions.statistics.arithmetic import is_moderate
from jaxpool._reductions.statistics.base import Statistic, Summary
from jaxpool._reductions.statistics.running import evaluate
from jaxpool._reductions.sums.pools import reciprocal


def logsumexp(x: Array, domain: Domain) -> Array:
    x, dtype = as_real_floats(x)
    return narrowed(evaluate(LogSumExp(), x, domain), dtype)


@dataclass(frozen=True)
class LogSumExp(Statistic):
    """`peak + log(total)`, where `total = sum(w * exp(x - peak))`. Its slope is the softmax.

    In a later stage, a part is one cell that holds its peak and weighs its total.
    """

    neutral = -np.inf

    def summary(self, reduce: Reduce, *_: Array) -> Summary:
        peak = reduce("max", lambda part: part.if_it_counts(part.origin[0], -np.inf))
        total = reduce("add", lambda part, peak: part.weighted(_relative(part, peak)), peak)
        return Summary((peak,), (total,))

    def shortcut(self, cells: Summary, *_: Array) -> Shortcut:
        def formula(reduce: Reduce) -> tuple[Summary, Array]:
            def term(cell: Summary, peak: Array) -> Array:
                return math.prod(cell.sums, start=jnp.exp(cell.origin[0] - peak))

            peak = reduce("max", lambda cell: cell.origin[0])
            total = reduce("add", term, peak)
            empty = (total == 0) & (peak == -np.inf)
            return Summary((peak,), (total,)), is_moderate(total) | empty

        return Shortcut(formula, True)

    def value(self, window: Summary, *_: Array) -> Array:
        (peak,), (total,) = window
        return jnp.where(total == 0, -np.inf, peak + jnp.log(jnp.where(total == 0, 1, total)))

    def slopes(
        self, part: Summary, tangents: Sequence[Array], window: Summary, *_: Array
    ) -> Sequence[Array]:
        return [part.guarded(_relative(part, window.origin[0])) * tangents[0]]

    def tangent(self, window: Summary, sums: Sequence[Array], *_: Array) -> Array:
        return reciprocal(window.sums[0]) * sums[0]


def _relative(part: Summary, peak: Array) -> Array:
    return jnp.exp(part.origin[0] - jnp.where(jnp.isfinite(peak), peak, 0))
