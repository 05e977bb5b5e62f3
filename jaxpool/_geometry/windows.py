"""Sliding windows: their arguments, their padding and their output size."""

from dataclasses import dataclass, replace
from typing import Any

from jaxpool._geometry import arguments
from jaxpool._geometry.arguments import CeilMode, Pads, Shape
from jaxpool._geometry.layout import Layout, layout_for
from jaxpool._geometry.regions import INT32_LIMIT, check_indexable
from jaxpool._geometry.spans import Sliding, ceil_div


@dataclass(frozen=True)
class Windows:
    """The checked arguments of a windowed pool, before any input is seen."""

    layout: Layout
    pool_size: Shape
    strides: Shape
    padding: str | Pads
    dilation: Shape
    ceil_mode: CeilMode

    def spans(self, shape: Shape) -> tuple[Sliding, ...]:
        pooled = self.layout.pooled(shape)
        pads = [self._pads(axis, size) for axis, (_, size) in enumerate(pooled)]
        any_padded = any(map(any, pads))
        spans = [
            Sliding(
                dim,
                size,
                self._output_size(axis, size, pads[axis], any_padded),
                self.pool_size[axis],
                min(self.strides[axis], INT32_LIMIT),
                self.dilation[axis] if self.pool_size[axis] > 1 else 1,
                *pads[axis],
            )
            for axis, (dim, size) in enumerate(pooled)
        ]
        for span in spans:
            if span.out < 1:
                raise ValueError(
                    f"`pool_size`={self.pool_size} does not fit: a window spans {span.extent} "
                    f"cells, but axis {span.dim} has {span.size}, padded by ({span.low}, "
                    f"{span.high}), so the output size would be {span.out}. Use a smaller window "
                    "or more padding, and check `data_format`."
                )
            check_indexable((span.low + span.size + max(span.high, span.overhang),))
        return tuple(spans)

    def extent(self, axis: int) -> int:
        return self.dilation[axis] * (self.pool_size[axis] - 1) + 1

    def _pads(self, axis: int, size: int) -> tuple[int, int]:
        if not isinstance(self.padding, str):
            return self.padding[axis]
        if self.padding == "valid":
            return 0, 0
        if self.padding == "causal":
            return self.extent(axis) - 1, 0
        stride = self.strides[axis]
        total = max((ceil_div(size, stride) - 1) * stride + self.extent(axis) - size, 0)
        low = total // 2 if self.padding == "same" else total - total // 2
        return low, total - low

    def _output_size(self, axis: int, size: int, pads: tuple[int, int], any_padded: bool) -> int:
        stride, slack = self.strides[axis], size + sum(pads) - self.extent(axis)
        if not self.ceil_mode or self.padding in ("same", "same_lower"):
            return slack // stride + 1
        out = ceil_div(slack, stride) + 1
        may_drop = self.ceil_mode is True or (self.ceil_mode == "caffe" and any_padded)
        return out - (may_drop and (out - 1) * stride >= size + pads[0])


def windows(
    pool_size: Any,
    strides: Any = None,
    padding: Any = "valid",
    data_format: Any = None,
    dilation: Any = 1,
    ceil_mode: Any = False,
    axes: Any = None,
) -> Windows:
    layout = layout_for("pool_size", pool_size, data_format, axes)
    window = arguments.sizes("pool_size", pool_size, layout.rank)
    return Windows(
        layout,
        window,
        window if strides is None else arguments.sizes("strides", strides, layout.rank),
        arguments.padding_rule(padding, layout.rank),
        arguments.sizes("dilation", dilation, layout.rank),
        arguments.ceil_rule(ceil_mode),
    )


def ranked_windows(rank: int, pool_size: Any, *rest: Any) -> Windows:
    return windows(arguments.per_axis("pool_size", pool_size, rank), *rest)


def mask_windows(shape: Shape, has_channels: Any, *geometry: Any) -> Windows:
    """The same windows, over a mask of this shape."""
    result = windows(*geometry)
    return replace(result, layout=result.layout.of_mask(shape, has_channels))
