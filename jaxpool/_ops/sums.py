"""Sums and averages over any regions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._geometry.spans import Span
from jaxpool._kernels.reductions import accumulator
from jaxpool._kernels.sums import spread_sums, window_sums
from jaxpool._kernels.taps import cell_counts
from jaxpool._ops.dtypes import mean_dtype, sum_dtype
from jaxpool._ops.extrema import masked


def total(x: Array, keep: Array | None, spans: Sequence[Span]) -> Array:
    return window_sums(masked(x, keep), spans, sum_dtype(x.dtype))


def average(
    x: Array, keep: Array | None, spans: Sequence[Span], count_include_pad: bool = False
) -> Array:
    dtype = accumulator(mean_dtype(x.dtype))
    real = jnp.finfo(dtype).dtype
    counts = cell_counts(spans, x.ndim, real, count_include_pad)
    if keep is not None:
        padding = counts - cell_counts(spans, x.ndim, real)
        counts = window_sums(keep, spans, real) + padding
    scale = (1 / jnp.maximum(counts, 1)).astype(dtype)
    return _mean(x.shape, masked(x, keep), spans, scale)


def _scaled_sums(shape: tuple[Any, ...], x: Array, spans: Sequence[Span], scale: Array) -> Array:
    return window_sums(x, spans, mean_dtype(x.dtype), scale)


def _keep_counts(shape: tuple[Any, ...], x: Array, spans: Any, scale: Array) -> tuple[Array, Any]:
    return _scaled_sums(shape, x, spans, scale), (spans, scale)


def _scale_and_spread(shape: tuple[Any, ...], kept: Any, cotangent: Array) -> tuple[Any, ...]:
    """A cell's gradient is the sum of `cotangent / count` over the windows that hold it."""
    spans, scale = kept
    return spread_sums(cotangent, spans, shape, scale), None, None


_mean_in_reverse = jax.custom_vjp(_scaled_sums, nondiff_argnums=(0,))
_mean_in_reverse.defvjp(_keep_counts, _scale_and_spread)

_mean = jax.custom_jvp(_scaled_sums, nondiff_argnums=(0,))


@_mean.defjvp
def _transposed_pullback(shape: tuple[Any, ...], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """A `custom_vjp` refuses forward mode, but its pullback is linear and so can be transposed.

    Reverse mode transposes this once more, and arrives back at `_scale_and_spread`.
    """
    x, spans, scale = primals
    means = _mean(shape, x, spans, scale)
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return means, jnp.zeros_like(means)
    in_reverse = partial(_mean_in_reverse, shape)
    _, pullback = jax.vjp(lambda x: in_reverse(x, spans, scale), lax.stop_gradient(x))
    return means, jax.linear_transpose(pullback, means)((tangents[0],))[0]
