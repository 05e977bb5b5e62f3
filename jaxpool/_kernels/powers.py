"""Lp norms of magnitudes, scaled window by window so that no power leaves the float range."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._geometry.spans import Sliding, output_shape
from jaxpool._kernels import gathers
from jaxpool._kernels.extremes import window_extremes
from jaxpool._kernels.plan import Pieces, plan
from jaxpool._kernels.primitive import Kernel, linear
from jaxpool._kernels.sums import window_sums
from jaxpool._kernels.target import Target
from jaxpool._kernels.unrolled import Unrolled


def power(x: Array, p: Any) -> Array:
    """`x ** p`, with a zero gradient at zero. XLA:CPU's own `pow` does not vectorize."""
    if isinstance(p, int | float) and p % 1 == 0 and 0 < p < 2**31:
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


def _norm_of(parts: Sequence[Array], p: float) -> Array:
    unit = _unit(reduce(lax.max, parts))
    inverse = 1 / unit
    return unit * power(reduce(lax.add, (power(part * inverse, p) for part in parts)), 1 / p)


def whole_norm(
    x: Array, spans: Sequence[Sliding], p: Any, reduction: Callable[[Array], Array]
) -> Array:
    """`reduction(x ** p) ** (1 / p)` over whole axes."""
    unit = _unit(window_extremes(lax.stop_gradient(x), spans, "max"))
    return unit * power(reduction(power(x * (1 / unit), p)), 1 / p)


def window_norms(x: Array, spans: Sequence[Sliding], p: float) -> Array:
    """The norm of disjoint norms is the norm of the whole, so a sum's plan serves."""
    return _staged(x, plan(spans, x.shape, "sum"), p)


def _staged(x: Array, stages: list[Any], p: float) -> Array:
    for stage in stages:
        if isinstance(stage, Pieces):
            x = _norm_of([_staged(x, part, p) for part in stage.parts], p)
        elif isinstance(stage, Unrolled):
            x = _small_norms(x, stage, p)
        else:
            total = partial(window_sums, spans=stage.spans, dtype=x.dtype)
            x = whole_norm(x, stage.spans, p, total)
    return x


def _small_norms(x: Array, stage: Unrolled, p: float) -> Array:
    def form(target: Target, x: Array, _: None) -> list[Array]:
        flattened, flat = stage.flatten(target, x)
        norms = _norm_of(flattened.read(target, flat, "add"), p)
        return [target.seal(norms).reshape(output_shape(x.shape, stage.spans))]

    def jvp(x: Array, _: None, tangent: Array) -> tuple[list[Array], Array]:
        """A cell's slope is `(x / norm) ** (p - 1)`.

        The kernel holds the slopes still, so two factors of value 1 carry their own derivatives.
        """
        norms = _small_norms(x, stage, p)
        held = lax.stop_gradient((x, norms))
        moved = _sloped_sums(tangent * _one_like_power(x, p - 1), held, stage, p)
        return [norms], moved * _one_like_power(norms, 1 - p)

    results = [(output_shape(x.shape, stage.spans), x.dtype)]
    return Kernel("window_norms", form, results, jvp)(x, None)[0]


def _one_like_power(x: Array, p: float) -> Array:
    """`(x / stop_gradient(x)) ** p`, without the work."""

    def jvp(x: Array, _: None, tangent: Array) -> tuple[list[Array], Array]:
        one = _one_like_power(x, p)
        return [one], tangent * jnp.where(x == 0, 0, p * one / jnp.where(x == 0, 1, x))

    return Kernel("one", lambda _, x, __: [jnp.ones_like(x)], [(x.shape, x.dtype)], jvp)(x, None)[0]


def _sloped_sums(values: Array, held: tuple[Array, Array], stage: Unrolled, p: float) -> Array:
    """The sum of `values` times the slopes in each window. `held` is the cells and the norms."""

    def slope(cell: Array, inverse: Array) -> Array:
        return power(cell * inverse, p - 1)

    def gather(target: Target, values: Array, held: tuple[Array, Array]) -> list[Array]:
        cells, norms = held
        taps = zip(stage.read(target, values, "add"), stage.read(target, cells, "add"), strict=True)
        inverse = 1 / _unit(norms)
        return [target.seal(reduce(lax.add, (v * slope(cell, inverse) for v, cell in taps)))]

    def spread(target: Target, cotangent: Array, held: tuple[Array, Array]) -> list[Array]:
        if not target.tuned:
            plain = Target(cpu=False, split=target.split)
            return list(
                jax.linear_transpose(lambda v: gather(plain, v, held), held[0])([cotangent])
            )
        inverse = target.seal(1 / _unit(held[1]))
        sent = gathers.spread(
            cotangent, None, stage.spans, True, lambda take: slope(held[0], take(inverse))
        )
        return [target.seal(sent)]

    return linear("sloped_sums", gather, (held[1].shape, values.dtype), spread, values, held)
