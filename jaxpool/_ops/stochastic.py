"""Stochastic pooling (Zeiler and Fergus, 2013)."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpool._geometry.arguments import CeilMode, Padding, Sizes, flag
from jaxpool._geometry.spans import Sliding
from jaxpool._geometry.windows import windows
from jaxpool._kernels.draws import draw
from jaxpool._kernels.reductions import accumulator
from jaxpool._kernels.sums import window_sums
from jaxpool._ops.dispatch import run
from jaxpool._ops.dtypes import comparable, mean_dtype
from jaxpool._ops.extrema import masked


def stochastic_pool(
    inputs: ArrayLike,
    pool_size: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "valid",
    data_format: str | None = "channels_last",
    *,
    key: Array | None = None,
    deterministic: bool = False,
    dilation: Sizes = 1,
    ceil_mode: CeilMode = False,
    axes: Sizes | None = None,
    mask: ArrayLike | None = None,
) -> Array:
    """One cell of each window, drawn with probability proportional to `maximum(x, 0)`.

    Windows draw independently, and the gradient goes to the drawn cell. A window with no positive
    cell gives 0. Other arguments are as in `max_pool`.

    Args:
        key: A `jax.random` key. Needed unless `deterministic`.
        deterministic: Give the expected value, `sum(x ** 2) / sum(x)` over the positive cells.

    Examples:
        >>> x = jnp.array([1.0, 3.0, -2.0, 5.0])
        >>> jaxpool.stochastic_pool(x, 2, axes=0, deterministic=True).tolist()
        [2.5, 5.0]
    """
    geometry = pool_size, strides, padding, data_format, dilation, ceil_mode, axes
    if flag("deterministic", deterministic):
        return run(_expectation, inputs, mask, windows, *geometry)
    return run(_sample, inputs, mask, windows, *geometry, operands=(key,))


def require_key(key: Array | None) -> Array:
    if key is None:
        raise ValueError(
            "`key` is None, but this pool is random. Pass `key=jax.random.key(seed)`, or "
            "`deterministic=True` for evaluation."
        )
    return key


def _positive_part(x: Array, keep: Array | None) -> Array:
    zero = jnp.zeros((), x.dtype)
    return masked(jnp.where(x <= zero, zero, x), keep)


def _sample(x: Array, keep: Array | None, spans: Sequence[Sliding], key: Array | None) -> Array:
    return draw(_positive_part(comparable(x), keep), spans, require_key(key)).astype(x.dtype)


def _expectation(x: Array, keep: Array | None, spans: Sequence[Sliding]) -> Array:
    dtype = mean_dtype(x.dtype)
    x = _positive_part(comparable(x), keep).astype(accumulator(dtype))
    total = window_sums(x, spans, x.dtype)
    divisor = jnp.where((total > 0) & (total < jnp.inf), total, 1)
    return (window_sums(x * x, spans, x.dtype) / divisor).astype(dtype)
