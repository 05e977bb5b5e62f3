"""Window sums, their transpose, and the scaled sums that make an average."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxpool._backends.base import Backend
from jaxpool._backends.kernel import LinearKernel, with_derivative
from jaxpool._geometry.spans import Span, input_shape, output_shape


@dataclass(frozen=True)
class Sums(LinearKernel):
    """The sum of each window times `scale`, which gets no gradient."""

    dtype: np.dtype

    def results(self, x: Array, spans: Sequence[Span], scale: Array | None) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(output_shape(x.shape, spans), self.dtype)

    def run(self, backend: Backend, x: Array, spans: Sequence[Span], scale: Array | None) -> Array:
        return backend.sums(x, spans, self.dtype, scale)

    def transposed(self, x: ShapeDtypeStruct) -> LinearKernel:
        return SumsTranspose()


@dataclass(frozen=True)
class SumsTranspose(LinearKernel):
    """Gives each cell the sum of `cotangent * scale` over the windows that hold it."""

    def results(
        self, cotangent: Array, spans: Sequence[Span], scale: Array | None
    ) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(input_shape(cotangent.shape, spans), cotangent.dtype)

    def run(
        self, backend: Backend, cotangent: Array, spans: Sequence[Span], scale: Array | None
    ) -> Array:
        return backend.sums_transpose(cotangent, spans, input_shape(cotangent.shape, spans), scale)

    def transposed(self, x: ShapeDtypeStruct) -> LinearKernel:
        return Sums(x.dtype)


def with_gradient_of_means(means: Array, x: Array, spans: Sequence[Span], scale: Array) -> Array:
    """`means` are the `Sums` of `x`, for a `scale` that is one over each window's count."""
    # The rule sits on a function that computes nothing, as `jet` fails inside a `custom_jvp`.
    return with_derivative(
        lambda x, means, *_: means, _transposed_pullback, x, means, tuple(spans), scale
    )


def _means(x: Array, spans: Sequence[Span], scale: Array) -> Array:
    return Sums(x.dtype)(x, spans, scale)


def _keep_counts(
    x: Array, spans: Sequence[Span], scale: Array
) -> tuple[Array, tuple[Sequence[Span], Array]]:
    return _means(x, spans, scale), (spans, scale)


def _scale_and_spread(
    kept: tuple[Sequence[Span], Array], cotangent: Array
) -> tuple[Array, None, None]:
    """A cell's gradient is the sum of `cotangent / count` over the windows that hold it."""
    return SumsTranspose()(cotangent, *kept), None, None


_means_in_reverse = jax.custom_vjp(_means)
_means_in_reverse.defvjp(_keep_counts, _scale_and_spread)


def _transposed_pullback(
    x: Array, tangent: Array, means: Array, spans: Sequence[Span], scale: Array
) -> tuple[Array, Array]:
    """A `custom_vjp` refuses forward mode, but its pullback is linear and so can be transposed.

    Reverse mode transposes this once more, and arrives back at `_scale_and_spread`.
    """
    _, pullback = jax.vjp(lambda x: _means_in_reverse(x, spans, scale), lax.stop_gradient(x))
    return means, jax.linear_transpose(pullback, means)((tangent,))[0]
