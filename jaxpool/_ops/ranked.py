"""The pools whose name fixes their rank, as in `tf.layers`."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Protocol

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxpool._geometry.arguments import CeilMode, Padding, Sizes
from jaxpool._geometry.regions import everything_ranked
from jaxpool._geometry.windows import ranked_windows
from jaxpool._ops.dispatch import run
from jaxpool._ops.extrema import extreme
from jaxpool._ops.sums import average


class RankedPool(Protocol):
    def __call__(
        self,
        inputs: ArrayLike,
        pool_size: Sizes,
        strides: Sizes | None = ...,
        padding: Padding = ...,
        data_format: str | None = ...,
        name: str | None = ...,
        **options: Any,
    ) -> Array: ...


class RankedGlobalPool(Protocol):
    def __call__(
        self,
        inputs: ArrayLike,
        data_format: str | None = ...,
        *,
        keepdims: bool = ...,
        mask: ArrayLike | None = ...,
    ) -> Array: ...


def _published(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _scope(name: str | None) -> Any:
    if not isinstance(name, str | None):
        raise TypeError(f"`name` must be a string, but got {name!r}. Pass options by keyword.")
    return jax.named_scope(name) if name else nullcontext()


def _max(rank: int) -> RankedPool:
    def pool(
        inputs: ArrayLike,
        pool_size: Sizes,
        strides: Sizes | None = None,
        padding: Padding = "valid",
        data_format: str | None = "channels_last",
        name: str | None = None,
        *,
        dilation: Sizes = 1,
        ceil_mode: CeilMode = False,
        mask: ArrayLike | None = None,
    ) -> Array:
        geometry = rank, pool_size, strides, padding, data_format, dilation, ceil_mode
        with _scope(name):
            return run(extreme, inputs, mask, ranked_windows, *geometry, op="max")

    doc = f"`max_pool` over {rank} spatial axes. `name` labels it in profiles."
    return _published(pool, f"max_pooling{rank}d", doc)


def _average(rank: int) -> RankedPool:
    def pool(
        inputs: ArrayLike,
        pool_size: Sizes,
        strides: Sizes | None = None,
        padding: Padding = "valid",
        data_format: str | None = "channels_last",
        name: str | None = None,
        *,
        count_include_pad: bool = False,
        dilation: Sizes = 1,
        ceil_mode: CeilMode = False,
        mask: ArrayLike | None = None,
    ) -> Array:
        geometry = rank, pool_size, strides, padding, data_format, dilation, ceil_mode
        with _scope(name):
            return run(
                average,
                inputs,
                mask,
                ranked_windows,
                *geometry,
                count_include_pad=count_include_pad,
            )

    doc = f"`avg_pool` over {rank} spatial axes. `name` labels it in profiles."
    return _published(pool, f"average_pooling{rank}d", doc)


def _global(kind: str, rank: int, core: Callable[..., Array], **options: Any) -> RankedGlobalPool:
    def pool(
        inputs: ArrayLike,
        data_format: str | None = "channels_last",
        *,
        keepdims: bool = False,
        mask: ArrayLike | None = None,
    ) -> Array:
        geometry = rank, data_format
        return run(core, inputs, mask, everything_ranked, *geometry, keepdims=keepdims, **options)

    doc = f"`global_{kind}_pool` over {rank} spatial axes."
    return _published(pool, f"global_{kind}_pool{rank}d", doc)


max_pooling1d = max_pool1d = _max(1)
max_pooling2d = max_pool2d = _max(2)
max_pooling3d = max_pool3d = _max(3)
average_pooling1d = avg_pool1d = _average(1)
average_pooling2d = avg_pool2d = _average(2)
average_pooling3d = avg_pool3d = _average(3)
global_max_pool1d = _global("max", 1, extreme, op="max")
global_max_pool2d = _global("max", 2, extreme, op="max")
global_max_pool3d = _global("max", 3, extreme, op="max")
global_avg_pool1d = _global("avg", 1, average)
global_avg_pool2d = _global("avg", 2, average)
global_avg_pool3d = _global("avg", 3, average)
