"""Anti-aliased downsampling (Zhang, 2019)."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpool._geometry.arguments import Sizes
from jaxpool._geometry.filters import blur
from jaxpool._geometry.spans import Sliding
from jaxpool._kernels.reductions import accumulator
from jaxpool._kernels.sums import window_sums
from jaxpool._ops.dispatch import run
from jaxpool._ops.dtypes import mean_dtype
from jaxpool._ops.extrema import masked


def blur_pool(
    inputs: ArrayLike,
    filter_size: Sizes,
    strides: Sizes = 2,
    padding: str = "reflect",
    data_format: str | None = "channels_last",
    *,
    axes: Sizes | None = None,
    mask: ArrayLike | None = None,
) -> Array:
    """A binomial low-pass filter, kept at every `strides`-th cell: n cells become `ceil(n / s)`.

    Other arguments are as in `max_pool`.

    Args:
        filter_size: The taps on each pooled axis: 3 is `[1, 2, 1] / 4`. An even filter has its
            extra tap after the cell.
        padding: `"reflect"` mirrors about the edge cell; `"zeros"` pads with 0.
        mask: The weight of masked cells is shared out among the others.

    Examples:
        >>> jaxpool.blur_pool(jnp.array([0.0, 4.0, 0.0, 8.0]), 3, axes=0).tolist()
        [2.0, 3.0]
    """
    geometry = filter_size, strides, padding, data_format, axes
    return run(_blurred, inputs, mask, blur, *geometry, reflect=str(padding).lower() == "reflect")


def _blurred(x: Array, keep: Array | None, spans: Sequence[Sliding], reflect: bool) -> Array:
    dtype, scale = mean_dtype(x.dtype), None
    if keep is not None:
        real = jnp.finfo(accumulator(dtype)).dtype
        weight = window_sums(keep, spans, real) if reflect else 1 - window_sums(~keep, spans, real)
        scale = (1 / jnp.where(weight > 0, weight, 1)).astype(accumulator(dtype))
    return window_sums(masked(x, keep), spans, dtype, scale)
