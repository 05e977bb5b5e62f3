"""Flax's pooling functions, with its signatures and defaults: stride 1, and padding counted.

Examples:
    >>> from jaxpool.flax_compat import avg_pool
    >>> avg_pool(jnp.array([[3.0], [6.0], [9.0]]), (2,), padding="SAME").tolist()
    [[4.5], [7.5], [4.5]]
"""

from collections.abc import Sequence

from jax import Array
from jax.typing import ArrayLike

import jaxpool
from jaxpool._geometry.arguments import Padding, Sizes, is_sequence

__all__ = ["avg_pool", "max_pool", "min_pool"]


def _strides(strides: Sizes | None) -> Sizes:
    return 1 if strides is None or (is_sequence(strides) and len(strides) == 0) else strides  # type: ignore[arg-type]


def max_pool(
    inputs: ArrayLike,
    window_shape: Sequence[int],
    strides: Sizes | None = None,
    padding: Padding = "VALID",
) -> Array:
    """`flax.linen.max_pool`."""
    return jaxpool.max_pool(inputs, window_shape, _strides(strides), padding)


def min_pool(
    inputs: ArrayLike,
    window_shape: Sequence[int],
    strides: Sizes | None = None,
    padding: Padding = "VALID",
) -> Array:
    """`flax.linen.pooling.min_pool`."""
    return jaxpool.min_pool(inputs, window_shape, _strides(strides), padding)


def avg_pool(
    inputs: ArrayLike,
    window_shape: Sequence[int],
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    count_include_pad: bool = True,
) -> Array:
    """`flax.linen.avg_pool`."""
    return jaxpool.avg_pool(
        inputs, window_shape, _strides(strides), padding, count_include_pad=count_include_pad
    )
