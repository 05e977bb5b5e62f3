"""The ways in which windows can lie along one axis."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@dataclass(frozen=True)
class Resized:
    """Axis `dim` goes from `size` cells to `out`."""

    dim: int
    size: int
    out: int


@dataclass(frozen=True)
class Weights:
    """A weight per tap, in one row for each `leading` window, one row that the windows in the
    middle share, and one row for each of the last few."""

    rows: tuple[tuple[float, ...], ...]
    leading: int


@dataclass(frozen=True)
class Sliding(Resized):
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
    def ragged(self) -> bool:
        """Whether any tap falls outside the cells."""
        return self.low > 0 or self.overhang > 0

    @property
    def may_be_empty(self) -> bool:
        """Whether a window can miss every cell."""
        jumps_over = self.dilation > self.size and self.window > 1
        return jumps_over or max(self.low, self.overhang) >= self.extent

    @property
    def whole(self) -> bool:
        """Whether there is one window, and it holds every cell."""
        plain = self.out == self.dilation == 1 and not self.weights
        return plain and self.low >= 0 and self.overhang >= 0

    @property
    def covers(self) -> int:
        """The most windows that hold any one cell."""
        return ceil_div(self.window, self.stride // math.gcd(self.stride, self.dilation))


@dataclass(frozen=True)
class Adaptive(Resized):
    """Window o is `[floor(o * size / out), ceil((o + 1) * size / out))`."""


@dataclass(frozen=True)
class Binned(Resized):
    """Window o is `[starts[o], stops[o])`. Both tables are sorted arrays, and may be traced.

    No window is empty or longer than `window`, and no cell is in more than `covers` of them.
    Unless all are `uniform` in length, neighbours share one cell at most.
    """

    window: int
    covers: int
    starts: Any
    stops: Any
    uniform: bool = False

    ragged = True
    may_be_empty = whole = False
    weights = None
    dilation = 1


Span: TypeAlias = Sliding | Adaptive | Binned


def output_shape(shape: tuple[Any, ...], spans: tuple[Resized, ...]) -> tuple[Any, ...]:
    outs = {span.dim: span.out for span in spans}
    return tuple(outs.get(dim, size) for dim, size in enumerate(shape))


def input_shape(shape: tuple[Any, ...], spans: tuple[Resized, ...]) -> tuple[Any, ...]:
    sizes = {span.dim: span.size for span in spans}
    return tuple(sizes.get(dim, size) for dim, size in enumerate(shape))
