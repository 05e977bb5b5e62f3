"""Lp norms and generalized means over any regions."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxpool._geometry.spans import Sliding, output_shape
from jaxpool._kernels.extremes import window_extremes
from jaxpool._kernels.powers import power, whole_norm, window_norms
from jaxpool._kernels.reductions import accumulator
from jaxpool._kernels.sums import window_sums
from jaxpool._ops.dtypes import mean_dtype, require_real
from jaxpool._ops.extrema import keeps_any, masked
from jaxpool._ops.sums import average


def norm(x: Array, keep: Array | None, spans: Sequence[Sliding], p: float) -> Array:
    require_real(x)
    dtype = mean_dtype(x.dtype)
    x = masked(x, keep).astype(accumulator(dtype))
    if p == 2:
        return power(window_sums(x * x, spans, x.dtype), 0.5).astype(dtype)
    # Unlike `abs`, this has a zero gradient at zero.
    magnitude = jnp.where(x < 0, -x, jnp.where(x == 0, 0, x))
    if p == 1:
        return window_sums(magnitude, spans, x.dtype).astype(dtype)
    if math.isinf(p):
        largest = window_extremes(magnitude, spans, "max")
        return jnp.where(largest < 0, 0, largest).astype(dtype)
    return window_norms(magnitude, spans, p).astype(dtype)


def generalized_mean(
    x: Array, keep: Array | None, spans: Sequence[Sliding], p: Array, eps: float
) -> Array:
    require_real(x)
    dtype = mean_dtype(x.dtype)
    x = x.astype(accumulator(dtype))
    p = _exponent(p, output_shape(x.shape, tuple(spans))).astype(x.dtype)
    floored = masked(jnp.where(x < eps, eps, x), keep)
    mean = whole_norm(floored, spans, p, partial(average, keep=keep, spans=spans))
    return masked(mean, keeps_any(keep, spans)).astype(dtype)


def _exponent(p: Array, shape: tuple[Any, ...]) -> Array:
    if p.size == 1:
        return p.reshape(())
    if p.ndim != len(shape) or any(m not in (1, n) for m, n in zip(p.shape, shape, strict=True)):
        raise ValueError(f"`p` has shape {p.shape}. Give one value, or broadcast to {shape}.")
    return p
