"""The mask of a pooled output."""

from collections.abc import Sequence

from jax import Array
from jax.typing import ArrayLike

from jaxpool._geometry.arguments import CeilMode, Padding, Sizes
from jaxpool._geometry.spans import Span
from jaxpool._geometry.windows import mask_windows
from jaxpool._kernels.extremes import window_extremes
from jaxpool._ops.dispatch import as_array, as_boolean, run


def pool_mask(
    mask: ArrayLike,
    pool_size: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "valid",
    data_format: str | None = "channels_last",
    *,
    dilation: Sizes = 1,
    ceil_mode: CeilMode = False,
    axes: Sizes | None = None,
    require: str = "any",
    has_channels: bool | None = None,
) -> Array:
    """The boolean mask of a pooled output, for the next layer. Other arguments are `max_pool`'s.

    Args:
        require: A window is true if it kept `"any"` of its real cells, or `"all"` of them.
        has_channels: Whether the mask ends in a channel axis. It need not be given for
            `(*spatial)`, `(batch, *spatial)` and `(*batch, *spatial, 1)`, with channels first, or
            with `axes`, which then count the mask's own axes.

    Examples:
        >>> jaxpool.pool_mask(jnp.array([[1, 1, 1, 0, 0, 0]]), (2,)).tolist()
        [[True, True, False]]
    """
    mask = as_array(mask)
    geometry = pool_size, strides, padding, data_format, dilation, ceil_mode, axes
    return run(
        _kept, mask, None, mask_windows, mask.shape, has_channels, *geometry, require=require
    )


def _kept(mask: Array, _: None, spans: Sequence[Span], require: str) -> Array:
    keep = as_boolean(mask)
    some = window_extremes(keep, spans, "max")
    return some if require == "any" else some & window_extremes(keep, spans, "min")
