"""The partial inverse of a max pool."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool._geometry.arguments import Sizes, about_inputs
from jaxpool._geometry.regions import INT32_LIMIT, check_indexable, enlargement
from jaxpool._geometry.spans import Resized
from jaxpool._kernels.placement import place
from jaxpool._ops.dispatch import as_array, run


def max_unpool(
    inputs: ArrayLike,
    indices: ArrayLike,
    output_size: Sizes,
    data_format: str | None = "channels_last",
    *,
    axes: Sizes | None = None,
) -> Array:
    """Puts each value at its index, and zero everywhere else.

    Among equal indices the last in row-major order wins, and alone gets the gradient. An index
    outside the output, such as -1, is dropped. Other arguments are as in `max_pool`.

    Args:
        indices: As from `max_pool_with_indices`, with the shape of `inputs`.
        output_size: The lengths of the pooled axes before pooling.

    Examples:
        >>> values, indices = jaxpool.max_pool_with_indices(jnp.array([1, 4, 2, 3, 9]), 2, axes=0)
        >>> jaxpool.max_unpool(values, indices, 5, axes=0).tolist()
        [0, 4, 0, 3, 0]
    """
    with about_inputs(np.shape(inputs)):
        operands = (as_indices(indices),)
    return run(unpool, inputs, None, enlargement, output_size, data_format, axes, operands=operands)


def as_indices(indices: ArrayLike, name: str = "indices") -> Array:
    """Indices as int32. Those that it cannot hold become -1, where a cast would wrap them."""
    array = indices if isinstance(indices, Array) else np.asarray(indices)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"`{name}` must be integers, but has dtype {array.dtype}.")
    if np.can_cast(array.dtype, np.int32):
        return as_array(array if array.dtype == np.int32 else array.astype(np.int32))
    xp = array.__array_namespace__()
    return xp.where((array >= 0) & (array <= INT32_LIMIT), array.astype(np.int32), -1)


def unpool(x: Array, _: None, spans: Sequence[Resized], indices: Array) -> Array:
    if indices.shape != x.shape:
        raise ValueError(f"`indices` has shape {indices.shape}. Give each value one index.")
    check_indexable(tuple(span.size for span in spans))
    check_indexable(tuple(span.out for span in spans))
    return place(x, indices, spans)
