"""The ways in which windows can lie along one axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jax import Array

from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.sizes import ceil_div, greater_of, may_exceed


@dataclass(frozen=True)
class PooledAxis:
    """Axis `dim` goes from `size` cells to `out`."""

    dim: int
    size: int
    out: int

    @property
    def symbolic(self) -> bool:
        return not isinstance(self.size, int)


@dataclass(frozen=True)
class Weights:
    """A weight per tap, in one row for each `leading` window, one row that the windows in the
    middle share, and one row for each of the last few."""

    rows: tuple[tuple[float, ...], ...]
    leading: int


@dataclass(frozen=True)
class Sliding(PooledAxis):
    """Tap t of window o reads cell `o * stride + t * dilation - low`.

    `high` is the declared padding at the end; with a ceil rule the last window may pass it.
    """

    window: int
    stride: int = 1
    dilation: int = 1
    low: int = 0
    high: int = 0
    weights: Weights | None = None

    @property
    def extent(self) -> int:
        return self.dilation * (self.window - 1) + 1

    @property
    def overhang(self) -> int:
        """How far the last window ends past the last cell; negative if cells are left over."""
        return (self.out - 1) * self.stride + self.extent - self.low - self.size

    @property
    def padded(self) -> bool:
        """Whether any tap falls outside the cells."""
        return may_exceed(self.low, 0) or may_exceed(self.overhang, 0)

    @property
    def may_be_empty(self) -> bool:
        """Whether a window can miss every cell."""
        if self.symbolic:
            return self.padded
        jumps_over = self.dilation > self.size and self.window > 1
        return jumps_over or max(self.low, self.overhang) >= self.extent

    @property
    def whole(self) -> bool:
        """Whether there is one window, and it holds every cell."""
        plain = self.out == self.dilation == 1 and not self.weights
        return plain and not may_exceed(0, self.low) and not may_exceed(0, self.overhang)

    @property
    def overlap(self) -> int:
        """The most windows that hold any one cell."""
        if not isinstance(self.window, int):
            return 1
        return ceil_div(self.window, self.stride // math.gcd(self.stride, self.dilation))

    @property
    def mirrored(self) -> Sliding:
        """At stride 1, the windows that hold a cell slide too. Their taps run backwards."""
        return replace(self, size=self.out, out=self.size, low=self.extent - 1 - self.low)

    def windows_in(self, cells: int) -> int:
        """How many of these windows fit into an axis with no padding."""
        return greater_of((cells - self.extent) // self.stride + 1, 0)


@dataclass(frozen=True)
class Adaptive(PooledAxis):
    """Window o is `[floor(o * size / out), ceil((o + 1) * size / out))`."""


@dataclass(frozen=True)
class Binned(PooledAxis):
    """Window o is `[starts[o], stops[o])`. Both tables are sorted arrays, and may be traced.

    No window is empty or longer than `window`, and no cell is in more than `overlap` of them.
    Unless all are `uniform` in length, neighbours share one cell at most.
    """

    window: int
    overlap: int
    starts: Array | np.ndarray
    stops: Array | np.ndarray
    uniform: bool = False

    padded = True
    may_be_empty = whole = False
    weights = None
    dilation = 1


@dataclass(frozen=True)
class Segments(PooledAxis):
    """Window o holds the cells whose id is o. `ids` broadcasts, and is `out` for a cell in none."""

    ids: Array


@dataclass(frozen=True)
class Runs:
    """Sliding `windows`, each of which holds only the cells whose id equals its owner.

    Ids rise along the axis from 1, and are 0 for a cell in no window. Both arrays broadcast.
    """

    windows: Sliding
    ids: Array
    owners: Array


type Span = Sliding | Adaptive | Binned


def without_idle_taps(span: Sliding) -> Sliding:
    """Drops the taps that read only padding, in every window."""
    first = max(ceil_div(span.low - (span.out - 1) * span.stride, span.dilation), 0)
    stop = min(ceil_div(span.size + span.low, span.dilation), span.window)
    first = min(first, span.window - 1)
    span = replace(span, window=max(stop - first, 1), low=span.low - first * span.dilation)
    return replace(span, stride=span.extent) if span.out == 1 else span


def output_shape(shape: Shape, spans: Sequence[PooledAxis]) -> Shape:
    outs = {span.dim: span.out for span in spans}
    return tuple(outs.get(dim, size) for dim, size in enumerate(shape))


def input_shape(shape: Shape, spans: Sequence[PooledAxis]) -> Shape:
    sizes = {span.dim: span.size for span in spans}
    return tuple(sizes.get(dim, size) for dim, size in enumerate(shape))
