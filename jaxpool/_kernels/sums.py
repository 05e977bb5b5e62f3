"""Window sums and their transpose."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxpool._geometry.spans import Sliding, Span, output_shape
from jaxpool._kernels import native
from jaxpool._kernels.plan import Pieces, plan
from jaxpool._kernels.primitive import Kernel
from jaxpool._kernels.reductions import Elementwise, accumulator, scaled
from jaxpool._kernels.target import Target


def window_sums(x: Array, spans: Sequence[Span], dtype: Any, scale: Array | None = None) -> Array:
    """The sum of each window times `scale`, as `dtype`."""

    def form(target: Target, x: Array, fixed: Any) -> list[Array]:
        spans, scale = fixed

        def finish(total: Array) -> Array:
            return scaled(total, scale).astype(dtype)

        # XLA:CPU's own sum is the fastest for a global mean that needs no cast and has no mask.
        plain_mean = scale is not None and scale.size == 1 and x.dtype == accumulator(dtype)
        whole = all(isinstance(span, Sliding) and span.whole for span in spans)
        if (plain_mean and whole) or native.preferred(target, x.shape, spans):
            return [finish(native.reduce_separably(x.astype(accumulator(dtype)), spans, "add"))]
        return [_add(target, x, plan(spans, x.shape, "sum"), accumulator(dtype), finish)]

    shape = x.shape

    def transpose(cotangent: Array, fixed: Any) -> Array:
        return spread_sums(cotangent, fixed[0], shape, fixed[1])

    results = [(output_shape(shape, tuple(spans)), dtype)]
    return Kernel("window_sums", form, results, transpose=transpose)(x, (spans, scale))[0]


def spread_sums(
    cotangent: Array, spans: Sequence[Span], shape: tuple[Any, ...], scale: Array | None = None
) -> Array:
    """Gives each cell the sum of `cotangent * scale` over the windows that hold it."""
    dtype = cotangent.dtype

    def form(target: Target, cotangent: Array, fixed: Any) -> list[Array]:
        spans, scale = fixed
        return [_spread(target, cotangent, plan(spans, shape, "sum"), dtype, scale)]

    def transpose(x: Array, fixed: Any) -> Array:
        return window_sums(x, fixed[0], dtype, fixed[1])

    kernel = Kernel("spread_sums", form, [(shape, dtype)], transpose=transpose)
    return kernel(cotangent, (spans, scale))[0]


def _add(target: Target, x: Array, stages: list[Any], dtype: Any, finish: Elementwise) -> Array:
    *earlier, stage = stages
    if earlier:
        x = _add(target, x, earlier, dtype, jnp.asarray)
    if not isinstance(stage, Pieces):
        return stage.add(target, x, dtype, finish)
    head, *rest = stage.parts
    others = reduce(lax.add, (_add(target, x, part, dtype, jnp.asarray) for part in rest))
    return _add(target, x, head, dtype, lambda total: finish(total + others))


def _spread(
    target: Target, cotangent: Array, stages: list[Any], dtype: Any, scale: Array | None
) -> Array:
    stage, *later = stages
    wide = accumulator(dtype)
    if later:
        cotangent, scale = _spread(target, cotangent, later, wide, scale), None
    if not isinstance(stage, Pieces):
        return stage.spread(target, cotangent, None, dtype, scale)
    parts = (_spread(target, cotangent, part, wide, scale) for part in stage.parts)
    return reduce(lax.add, parts).astype(dtype)
