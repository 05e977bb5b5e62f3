"""Pooling for JAX. The Flax layers are in `jaxpool.linen` and `jaxpool.nnx`."""

from jaxpool._ops.adaptive import (
    adaptive_avg_pool,
    adaptive_max_pool,
    adaptive_max_pool_with_indices,
)
from jaxpool._ops.blur import blur_pool
from jaxpool._ops.fractional import fractional_avg_pool, fractional_max_pool
from jaxpool._ops.global_pools import (
    gem_pool,
    global_avg_pool,
    global_lp_pool,
    global_max_pool,
    global_min_pool,
    global_sum_pool,
)
from jaxpool._ops.masks import pool_mask
from jaxpool._ops.ranked import (
    average_pooling1d,
    average_pooling2d,
    average_pooling3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    global_avg_pool1d,
    global_avg_pool2d,
    global_avg_pool3d,
    global_max_pool1d,
    global_max_pool2d,
    global_max_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_pooling1d,
    max_pooling2d,
    max_pooling3d,
)
from jaxpool._ops.roi import roi_align
from jaxpool._ops.stochastic import stochastic_pool
from jaxpool._ops.unpool import max_unpool
from jaxpool._ops.windowed import (
    avg_pool,
    lp_pool,
    max_pool,
    max_pool_with_indices,
    min_pool,
    sum_pool,
)

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "adaptive_max_pool_with_indices",
    "average_pooling1d",
    "average_pooling2d",
    "average_pooling3d",
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "blur_pool",
    "fractional_avg_pool",
    "fractional_max_pool",
    "gem_pool",
    "global_avg_pool",
    "global_avg_pool1d",
    "global_avg_pool2d",
    "global_avg_pool3d",
    "global_lp_pool",
    "global_max_pool",
    "global_max_pool1d",
    "global_max_pool2d",
    "global_max_pool3d",
    "global_min_pool",
    "global_sum_pool",
    "lp_pool",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_pool_with_indices",
    "max_pooling1d",
    "max_pooling2d",
    "max_pooling3d",
    "max_unpool",
    "min_pool",
    "pool_mask",
    "roi_align",
    "stochastic_pool",
    "sum_pool",
]
