"""Pools that cut a grid of fixed size out of each box (region of interest)."""

from collections.abc import Sequence
from functools import partial

from jax import Array
from jax.typing import ArrayLike

from jaxpool._geometry.arguments import Shape, Sizes
from jaxpool._geometry.boxes import BoxGrid, box_grid, pyramid_grid
from jaxpool._ops.dispatch import public
from jaxpool._reductions.boxes.dispatch import pool_boxes


@public
def roi_pool(
    inputs: ArrayLike,
    boxes: ArrayLike,
    batch_indices: ArrayLike | None,
    output_size: Sizes,
    data_format: str | None = "channels_last",
    *,
    spatial_scale: float = 1.0,
) -> Array:
    """Rounds each box to whole cells, cuts it into bins, and takes the max of each (Fast R-CNN).

    A box holds the cells from `a = round(x1 * spatial_scale)` to `b = round(x2 * spatial_scale)`,
    both included. With `length = max(b - a + 1, 1) / bins`, bin i starts at
    `a + floor(i * length)` and stops before `a + ceil((i + 1) * length)`. A bin with no cell
    inside the image gives 0. This is torchvision's `roi_pool`, ONNX's `MaxRoiPool` and Caffe's
    `ROIPooling`.

    Args:
        inputs: As for `roi_align`. The result keeps its dtype.
        boxes: As for `roi_align`.
        batch_indices: As for `roi_align`.
        output_size: The bins, as `(height, width)` or one int for both.
        data_format: The layout of `inputs` and of the result.
        spatial_scale: Multiplies the boxes, to bring them to the scale of `inputs`.

    Returns:
        `(K, *output_size, C)`, or `(K, C, *output_size)` with channels first.

    Examples:
        >>> image = jnp.arange(16.0).reshape(1, 4, 4, 1)
        >>> jaxpool.roi_pool(image, jnp.array([[0, 0, 3, 1]]), jnp.array([0]), (1, 2)).ravel()
        Array([5., 7.], dtype=float32)
    """
    describe = partial(box_grid, output_size, data_format, spatial_scale)
    return pool_boxes("roi_pool", [inputs], boxes, batch_indices, describe)


@public
def roi_align(
    inputs: ArrayLike,
    boxes: ArrayLike,
    batch_indices: ArrayLike | None,
    output_size: Sizes,
    data_format: str | None = "channels_last",
    *,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    mode: str = "avg",
) -> Array:
    """Cuts each box into bins, and averages bilinear samples in each (Mask R-CNN).

    Along an axis with n samples in each bin, sample j of bin i lies at
    `x1 + (i + (j + 0.5) / n) * (x2 - x1) / bins`. Samples more than a cell beyond the centres of
    the border cells are 0. The gradient goes to `inputs` only.

    Args:
        inputs: `(N, H, W, C)`, or `(N, C, H, W)` with channels first. Volumes have `D, H, W`.
        boxes: `(K, 4)`, each `(x1, y1, x2, y2)` with x along the width. For volumes `(K, 6)`,
            each `(x1, y1, z1, x2, y2, z2)` with z along the depth. They may be traced.
        batch_indices: `(K,)`, the image of each box. A box whose index is outside the batch gives
            zeros, so -1 can mark padding. With `None`, `inputs` is one image with no batch axis.
        output_size: The bins, as `(height, width)`, `(depth, height, width)` or one int for all.
        data_format: The layout of `inputs` and of the result.
        spatial_scale: Multiplies the boxes, to bring them to the scale of `inputs`.
        sampling_ratio: Samples per bin along each axis. 0 adapts it to `ceil(bin length)`.
        aligned: Cell i has its centre at i + 0.5 (ONNX's `half_pixel`). If false, it is at i and
            boxes are widened to one cell at least, which is torchvision's default.
        mode: `"avg"`; `"max"` for the greatest sample; or `"onnx_max"` for the greatest weighted
            corner of any sample, which is what ONNX calls max.

    Returns:
        `(K, *output_size, C)`, or `(K, C, *output_size)` with channels first.

    Examples:
        >>> image = jnp.arange(16.0).reshape(1, 4, 4, 1)
        >>> jaxpool.roi_align(image, jnp.array([[0, 0, 4, 2]]), jnp.array([0]), (1, 2)).ravel()
        Array([2.5, 4.5], dtype=float32)
    """

    def describe(boxes: Shape) -> BoxGrid:
        grid = box_grid(output_size, data_format, spatial_scale, boxes)
        return grid.sampled(sampling_ratio, aligned, mode)

    return pool_boxes("roi_align", [inputs], boxes, batch_indices, describe)


@public
def multiscale_roi_align(
    inputs: Sequence[ArrayLike],
    boxes: ArrayLike,
    batch_indices: ArrayLike | None,
    output_size: Sizes,
    data_format: str | None = "channels_last",
    *,
    spatial_scales: Sequence[float],
    sampling_ratio: int = 0,
    aligned: bool = True,
    mode: str = "avg",
    canonical_scale: float = 224,
    canonical_level: int = 4,
) -> Array:
    """`roi_align` on a feature pyramid, where each box is read from the level that suits its size.

    Level k has the scale `2**-k`. A box goes to level
    `floor(canonical_level + log2(sqrt(area) / canonical_scale))`, or to the nearest that there is.
    For volumes the cube root of the volume takes the place of `sqrt(area)`. With `aligned=False`
    this is torchvision's `MultiScaleRoIAlign`.

    Args:
        inputs: A list of the levels, finest first, each shaped as for `roi_align`. They have the
            same batch, channels and dtype.
        boxes: As for `roi_align`, in pixels of the original image.
        batch_indices: As for `roi_align`.
        output_size: As for `roi_align`.
        data_format: The layout of the levels and of the result.
        spatial_scales: The size of each level over that of the image, such as
            `(1/4, 1/8, 1/16, 1/32)`. Each is a power of two, and half of the one before.
        sampling_ratio: As for `roi_align`.
        aligned: As for `roi_align`.
        mode: As for `roi_align`.
        canonical_scale: The side of the smallest square box that goes to `canonical_level`.
        canonical_level: The level of such a box.

    Returns:
        `(K, *output_size, C)`, or `(K, C, *output_size)` with channels first, in the boxes' order.

    Examples:
        >>> levels = [jnp.full((1, 64, 64, 1), 3.0), jnp.full((1, 32, 32, 1), 4.0)]
        >>> boxes = jnp.array([[0, 0, 100, 100], [0, 0, 224, 224]])
        >>> images, scales = jnp.array([0, 0]), (1 / 8, 1 / 16)
        >>> crops = jaxpool.multiscale_roi_align(levels, boxes, images, 1, spatial_scales=scales)
        >>> crops.ravel().round()
        Array([3., 4.], dtype=float32)
    """

    def describe(boxes: Shape) -> BoxGrid:
        pyramid = spatial_scales, canonical_scale, canonical_level
        grid = pyramid_grid(output_size, data_format, *pyramid, boxes)
        return grid.sampled(sampling_ratio, aligned, mode)

    return pool_boxes("multiscale_roi_align", inputs, boxes, batch_indices, describe)
