"""`sum(weights * x)`, in which a cell without weight counts for nothing, whatever it holds."""

from dataclasses import dataclass
from functools import partial, reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxpool._backends.base import Backend
from jaxpool._backends.kernel import Kernel
from jaxpool._backends.terms import Reduce, Shortcut
from jaxpool._geometry.spans import Sliding, output_shape
from jaxpool._reductions.domain import Domain, WindowDomain
from jaxpool._reductions.sums.kernels import Sums
from jaxpool._reductions.terms import partial_jvp

type Factors = tuple[Array, Array]


def weighted_sums(x: Array, weights: Array, domain: Domain, dtype: np.dtype) -> Array:
    factors = x.astype(dtype), weights.astype(dtype)
    whole = all(isinstance(axis, Sliding) and axis.whole for axis in domain.axes)
    if whole and isinstance(domain, WindowDomain) and jnp.issubdtype(dtype, jnp.floating):
        return _OverWholeAxes()(factors, domain.spans)
    return domain.sums(_Products()(factors), dtype)


def _products(x: Array, weights: Array) -> Array:
    # Kept apart, a NaN or an infinity reaches neither a zero weight nor another window's gradient.
    finite = jnp.isfinite(x)
    weights = jnp.where(finite, weights, lax.stop_gradient(weights))
    return jnp.where(finite | (weights != 0), x, 0) * weights


@dataclass(frozen=True)
class _Products(Kernel):
    """`_products`, as linear in `x`, so that its gradient need not look at the cells again."""

    def results(self, factors: Factors) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(factors[0].shape, factors[0].dtype)

    def run(self, backend: Backend, factors: Factors) -> Array:
        return _products(*factors)

    def jvp(self, factors: Factors, tangents: Factors) -> Factors:
        (x, weights), (dx, dw) = factors, tangents
        terms = [] if dx is None else [self((dx, weights))]
        terms += [] if dw is None else [jnp.where(jnp.isfinite(x), x, 0) * dw]
        return self(factors), reduce(jnp.add, terms)

    def transpose(self, cotangent: Array, factors: Factors) -> tuple[Array, None]:
        if isinstance(factors[1], ShapeDtypeStruct):
            return super().transpose(cotangent, factors)
        return cotangent * factors[1], None


@dataclass(frozen=True)
class _OverWholeAxes(Kernel):
    """Without a derivative, the plain product will do wherever its sum is finite."""

    def results(self, factors: Factors, spans: tuple[Sliding, ...]) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(output_shape(factors[0].shape, spans), factors[0].dtype)

    def run(self, backend: Backend, factors: Factors, spans: tuple[Sliding, ...]) -> Array:
        def formula(reduce: Reduce) -> tuple[Array, Array]:
            total = reduce("add", lambda cell: cell[0] * cell[1])
            return total, jnp.isfinite(total)

        def careful() -> Array:
            return backend.sums(_products(*factors), spans, factors[0].dtype, None)

        return backend.attempt(Shortcut(formula, True), factors, spans, careful)

    def inline(self, factors: Factors, spans: tuple[Sliding, ...]) -> Array:
        return Sums(factors[0].dtype)(_Products()(factors), spans, None)

    def jvp(self, factors: Factors, tangents: Factors, spans: tuple[Sliding, ...]) -> Factors:
        return partial_jvp(partial(self.inline, spans=spans), factors, tangents)
