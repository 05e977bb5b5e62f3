"""Pools whose window is the whole of some axes."""

import numbers

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool._geometry.arguments import Sizes, about_inputs, positive
from jaxpool._geometry.regions import everything
from jaxpool._ops.dispatch import as_array, run
from jaxpool._ops.extrema import extreme
from jaxpool._ops.norms import generalized_mean, norm
from jaxpool._ops.sums import average, total


def global_max_pool(
    inputs: ArrayLike, axes: Sizes, *, keepdims: bool = False, mask: ArrayLike | None = None
) -> Array:
    """The greatest value over `axes`. Unlike `jnp.max`, it gives a tie's gradient to one cell.

    Args:
        inputs: An array of any rank.
        axes: The pooled axes.
        keepdims: Keep the pooled axes, with length 1.
        mask: Boolean or integer, true for the cells to keep. It has the rank of `inputs` and
            broadcasts, or lacks only the last axis. Where no cell is kept, the result is 0.

    Examples:
        >>> x, mask = jnp.array([-3.0, -1.0, 0.0]), jnp.array([1, 1, 0])
        >>> jaxpool.global_max_pool(x, 0, mask=mask).item()
        -1.0
    """
    return run(extreme, inputs, mask, everything, axes, keepdims=keepdims, op="max")


def global_min_pool(
    inputs: ArrayLike, axes: Sizes, *, keepdims: bool = False, mask: ArrayLike | None = None
) -> Array:
    """The least value over `axes`. Arguments are as in `global_max_pool`."""
    return run(extreme, inputs, mask, everything, axes, keepdims=keepdims, op="min")


def global_avg_pool(
    inputs: ArrayLike, axes: Sizes, *, keepdims: bool = False, mask: ArrayLike | None = None
) -> Array:
    """The mean of the unmasked cells over `axes`. Arguments are as in `global_max_pool`."""
    return run(average, inputs, mask, everything, axes, keepdims=keepdims)


def global_sum_pool(
    inputs: ArrayLike, axes: Sizes, *, keepdims: bool = False, mask: ArrayLike | None = None
) -> Array:
    """The sum over `axes`. Arguments are as in `global_max_pool`."""
    return run(total, inputs, mask, everything, axes, keepdims=keepdims)


def global_lp_pool(
    inputs: ArrayLike,
    axes: Sizes,
    *,
    p: float = 2,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
) -> Array:
    """The norm of `lp_pool` over `axes`. Other arguments are as in `global_max_pool`."""
    return run(norm, inputs, mask, everything, axes, keepdims=keepdims, p=p)


def gem_pool(
    inputs: ArrayLike,
    axes: Sizes,
    p: ArrayLike = 3.0,
    *,
    eps: float = 1e-6,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
) -> Array:
    """The generalized mean over `axes`: `mean(maximum(x, eps) ** p) ** (1 / p)`.

    It runs from the average at p = 1 towards the max (Radenović, Tolias and Chum, 2018). Powers
    are taken relative to the max and in float32 at least, so a large p does not overflow. Other
    arguments are as in `global_max_pool`.

    Args:
        p: The exponent, above 0. It may be traced, and has a gradient. Give one value, or an array
            of the rank of `inputs` with length 1 on the pooled axes.
        eps: Smaller values are raised to this, and get no gradient.

    Examples:
        >>> round(jaxpool.gem_pool(jnp.array([1.0, 7.0]), 0, p=2.0).item(), 4)
        5.0
    """
    with about_inputs(np.shape(inputs)):
        exponent = (positive("p", p) if isinstance(p, numbers.Real) else as_array(p),)
    return run(
        generalized_mean,
        inputs,
        mask,
        everything,
        axes,
        operands=exponent,
        keepdims=keepdims,
        eps=eps,
    )
