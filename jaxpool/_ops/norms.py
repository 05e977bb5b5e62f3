"""Lp norms and generalized means over any regions."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._geometry.spans import Sliding, Span, output_shape
from jaxpool._kernels import slices
from jaxpool._kernels.extremes import window_extremes
from jaxpool._kernels.plan import Pieces, plan
from jaxpool._kernels.reductions import accumulator
from jaxpool._kernels.sums import spread_sums, window_sums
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
    return _staged_norm(magnitude, plan(spans, x.shape, "sum"), p).astype(dtype)


def power(x: Array, p: Any) -> Array:
    """`x ** p`, with a zero gradient at zero. XLA:CPU's own `pow` does not vectorize."""
    if isinstance(p, int | float) and p % 1 == 0 and p < 2**31:
        return lax.integer_pow(x, int(p))
    safe = jnp.where(x == 0, 1, x)
    root = isinstance(p, float) and p == 0.5
    return jnp.where(x == 0, 0, jnp.sqrt(safe) if root else jnp.exp(p * jnp.log(safe)))


def _unit(largest: Array) -> Array:
    """A divisor that keeps powers in range. It cancels in the result, so it needs no gradient."""
    largest = lax.stop_gradient(largest)
    # The reciprocal of a huge divisor would be flushed to zero.
    bounded = jnp.minimum(largest, jnp.finfo(largest.dtype).max / 8)
    return jnp.where(largest > 0, bounded, 1)


def _relative_powers(x: Array, spans: Sequence[Span], p: Any) -> tuple[Array, Array]:
    """`(x / unit) ** p` and `unit`, for windows that do not overlap."""
    unit = _unit(window_extremes(lax.stop_gradient(x), spans, "max"))
    return power(x * spread_sums(1 / unit, spans, x.shape), p), unit


def _norm_of(parts: Sequence[Array], p: float) -> Array:
    unit = _unit(reduce(lax.max, parts))
    inverse = 1 / unit
    return unit * power(reduce(lax.add, (power(part * inverse, p) for part in parts)), 1 / p)


def _staged_norm(x: Array, stages: list[Any], p: float) -> Array:
    """The norm of disjoint norms is the norm of the whole, so a sum's plan serves."""
    for stage in stages:
        if isinstance(stage, Pieces):
            x = _norm_of([_staged_norm(x, part, p) for part in stage.parts], p)
        else:
            # Recomputing the taps in the backward pass saves storing every window.
            x = jax.checkpoint(partial(_stage_norm, spans=stage.spans, p=p))(x)
    return x


def _stage_norm(x: Array, spans: Sequence[Sliding], p: float) -> Array:
    if all(span.whole or span.covers == 1 for span in spans):
        powers, unit = _relative_powers(x, spans, p)
        return unit * power(window_sums(powers, spans, x.dtype), 1 / p)
    return _norm_of(slices.read(x, spans, jnp.asarray, 0), p)


def generalized_mean(
    x: Array, keep: Array | None, spans: Sequence[Sliding], p: Array, eps: float
) -> Array:
    require_real(x)
    dtype = mean_dtype(x.dtype)
    x = x.astype(accumulator(dtype))
    p = _exponent(p, output_shape(x.shape, tuple(spans))).astype(x.dtype)
    powers, unit = _relative_powers(masked(jnp.where(x < eps, eps, x), keep), spans, p)
    mean = unit * power(average(powers, keep, spans), 1 / p)
    return masked(mean, keeps_any(keep, spans)).astype(dtype)


def _exponent(p: Array, shape: tuple[Any, ...]) -> Array:
    if p.size == 1:
        return p.reshape(())
    if p.ndim != len(shape) or any(m not in (1, n) for m, n in zip(p.shape, shape, strict=True)):
        raise ValueError(f"`p` has shape {p.shape}. Give one value, or broadcast to {shape}.")
    return p
