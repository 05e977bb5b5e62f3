"""Draws one cell from each window, with probability proportional to its value."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._geometry.spans import Sliding, ceil_div, output_shape
from jaxpool._kernels.extremes import Winners, find_winners, pick
from jaxpool._kernels.primitive import Kernel
from jaxpool._kernels.reductions import accumulator, is_float
from jaxpool._kernels.taps import along, label
from jaxpool._kernels.target import Target
from jaxpool._kernels.unrolled import Unrolled

_MOST_UNROLLED = 64


def draw(x: Array, spans: Sequence[Sliding], key: Array) -> Array:
    """`x` is never negative. The first NaN is always drawn, and otherwise the first infinity."""
    dtype = accumulator(x.dtype) if is_float(x.dtype) else np.dtype("float32")
    small = math.prod(span.window for span in spans) <= _MOST_UNROLLED
    return (_by_running_sum if small else _by_race)(x, spans, key, dtype)


def _by_running_sum(x: Array, spans: Sequence[Sliding], key: Array, dtype: Any) -> Array:
    """The drawn tap is the first whose running sum passes a uniform share of the total."""

    def form(target: Target, x: Array, uniform: Array) -> list[Array]:
        stage, flat = Unrolled(tuple(spans)).flatten(target, x)
        taps = stage.read(target, flat, "add", lambda tap: tap.astype(dtype), np.zeros((), dtype))
        sums = list(itertools.accumulate(taps))
        total = sums[-1]
        beyond = jnp.where(jnp.isnan(total), total.dtype.type(np.inf), jnp.finfo(dtype).max)
        bar = jnp.where(jnp.isfinite(total), uniform.reshape(total.shape) * total, beyond)
        passed = sum((partial <= bar).astype(np.int8) for partial in sums)
        return [target.seal(jnp.asarray(passed)).reshape(uniform.shape)]

    shape = output_shape(x.shape, tuple(spans))
    kernel = Kernel("draw", form, [(shape, np.int8)])
    taps = kernel(lax.stop_gradient(x), jax.random.uniform(key, shape, dtype))
    return pick(x, Winners(spans, x.shape, taps, staged=False))


def _by_race(x: Array, spans: Sequence[Sliding], key: Array, dtype: Any) -> Array:
    """The drawn cell has the greatest logarithm plus Gumbel noise.

    Windows that overlap must not share noise, so they take turns in groups that do not.
    """
    periods = [min(ceil_div(span.extent, span.stride), span.out) for span in spans]
    turns = [
        along(lax.iota(np.int32, span.out) % period, span.dim, x.ndim)
        for span, period in zip(spans, periods, strict=True)
    ]
    group = label(periods, turns, np.int32)

    @jax.checkpoint
    def race(x: Array, number: Array) -> Array:
        noise = jax.random.gumbel(jax.random.fold_in(key, number), x.shape, dtype)
        scores = jnp.log(lax.stop_gradient(x).astype(dtype)) + noise
        drawn = pick(x, find_winners(scores, spans, "max")[1])
        return jnp.where(group == number, drawn, jnp.zeros_like(drawn))

    numbers, nothing = lax.iota(np.int32, math.prod(periods)), jnp.zeros_like(race(x, np.int32(0)))
    return lax.scan(lambda drawn, n: (drawn + race(x, n), None), nothing, numbers)[0]
