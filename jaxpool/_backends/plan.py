"""Breaks windows of any size into stages of a few taps, so that cost does not follow volume.

A plan depends on the geometry alone, so its winners are the same arrays on every back end.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from jaxpool._backends.taps import Located, with_tables
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.sizes import ceil_div
from jaxpool._geometry.spans import Binned, Sliding, Span, output_shape, without_idle_taps

# Up to here, reading every tap costs less than the extra pass of a second stage.
MOST_TAPS = 13
# What a pass over memory costs, in taps. One for "moments" stores several arrays.
_PASS_COST: dict[Purpose, int] = {"sum": 6, "moments": 14, "extreme": 6, "winners": 6}
# A 3x3x3 window. Its winner still fits a byte, and its program compiles quickly.
MOST_JOINT_TAPS = 27
# The float32 lanes of a 256-bit register.
VECTOR = 8
HALF_VECTOR = VECTOR // 2
# LLVM gives a shorter loop no scalar remainder: it masks every store instead, or stays scalar.
SHORTEST_LOOP = 16
# With fewer planes, the spare lanes and the copies would cost more than vectors gain.
_FEWEST_PLANES = 2 * VECTOR
# From this length on, the work on a row hides the cost of finding its taps.
LONG_ROW = 64

# "moments" are sums that store several arrays between stages.
type Purpose = Literal["sum", "moments", "extreme", "winners"]
_DISJOINT = ("sum", "moments")


@dataclass(frozen=True)
class SmallWindows:
    """A stage whose windows have so few taps that each is written out. Axes are in order."""

    spans: tuple[Located, ...]

    winner_dtype: ClassVar[type] = np.int8


@dataclass(frozen=True)
class WholeAxes:
    """A stage with a single window, which is exactly its axes."""

    spans: tuple[Sliding, ...]

    winner_dtype: ClassVar[type] = np.int32


type Stage = SmallWindows | WholeAxes


@dataclass(frozen=True)
class DisjointParts:
    """A long sum, as disjoint pieces that each have stages of their own."""

    parts: tuple[list[Stage | DisjointParts], ...]


def row_length(shape: Shape, dim: int) -> int:
    """The cells behind `dim`, which lie side by side. A symbolic number of them counts as many."""
    cells = math.prod(shape[dim + 1 :])
    return cells if isinstance(cells, int) else LONG_ROW


def has_long_rows(shape: Shape, dim: int) -> bool:
    """Whether the axes behind `dim` hold enough cells to fill a vector register."""
    return row_length(shape, dim) >= VECTOR


def fills_vectors(length: int) -> bool:
    """Whether a CPU runs a loop of this length in vectors."""
    return not isinstance(length, int) or length >= SHORTEST_LOOP or length % HALF_VECTOR == 0


def are_neighbours(spans: Sequence[Located]) -> bool:
    return spans[-1].dim - spans[0].dim == len(spans) - 1


def needs_lanes(spans: Sequence[Located], shape: Shape) -> bool:
    """Whether overlapping, strided windows leave no long loop but the one across planes."""
    last, planes = spans[-1], math.prod(shape[: spans[0].dim])
    if not isinstance(planes, int) or planes < _FEWEST_PLANES or not are_neighbours(spans):
        return False
    if all(span.overlap == 1 for span in spans) or (isinstance(last, Sliding) and last.stride == 1):
        return False
    if (row := row_length(shape, last.dim)) > 1:
        return not fills_vectors(row)
    # Lines that are a whole number of strides can be joined, which pays from one vector on.
    in_step = isinstance(last, Sliding) and last.size == last.out * last.stride
    return last.out < (VECTOR if in_step else SHORTEST_LOOP)


def plan(spans: Sequence[Span], shape: Shape, purpose: Purpose) -> list[Any]:
    """The stages in the order they run. Only a plan for sums can hold `DisjointParts`."""
    # Taking the last axis first is what makes ties go to the first cell in row-major order.
    # Without winners the order is free, and the first axis vectorizes best.
    ordered = sorted(
        map(with_tables, spans), key=lambda span: span.dim, reverse=purpose == "winners"
    )
    moving = [span for span in ordered if not _leaves_alone(span)] or ordered[:1]
    stages: list[Any] = []
    for span in moving:
        for stage in _stages(span, purpose):
            joint = _joined(stages[-1], stage, shape, purpose) if stages else None
            stages[-1:] = [joint] if joint else [*stages[-1:], stage]
        shape = output_shape(shape, (span,))
    return stages


def _leaves_alone(span: Located) -> bool:
    if isinstance(span, Binned):
        return False
    return span.window == 1 and span.stride == 1 and span.low == span.overhang == 0


def _joined(earlier: Any, later: Any, shape: Shape, purpose: Purpose) -> Stage | None:
    """One stage for both, where that is cheaper than storing the array between them."""
    if type(earlier) is not type(later) or isinstance(later, DisjointParts):
        return None
    spans = tuple(sorted(earlier.spans + later.spans, key=lambda span: span.dim))
    if isinstance(later, WholeAxes):
        return WholeAxes(spans)
    if len({span.dim for span in spans}) < len(spans) or not are_neighbours(spans):
        return None
    taps = math.prod(span.window for span in spans)
    overlap = math.prod(span.overlap for span in spans)
    in_lanes = purpose == "winners" and needs_lanes(spans, shape)
    if in_lanes or purpose == "moments" or _has_good_rows(spans[-1], shape, purpose):
        pays = max(taps, overlap) <= 9 or (taps <= MOST_JOINT_TAPS and overlap <= 8)
    else:
        # Overlap on two axes would put border tests in the loop of the backward pass.
        most_overlap = 4 if purpose == "extreme" else 1
        pays = taps <= 9 and overlap <= most_overlap and not any(span.padded for span in spans)
    return SmallWindows(spans) if pays else None


def _has_good_rows(last: Located, shape: Shape, purpose: Purpose) -> bool:
    row = row_length(shape, last.dim)
    if isinstance(last, Sliding) and last.stride == 1:
        # A stage of one axis can run over whole lines, so only whole vectors are worth keeping.
        # Winners need longer rows still, as they are limited by their taps and not by memory.
        return row >= (LONG_ROW if purpose == "winners" else SHORTEST_LOOP) and row % VECTOR == 0
    return row >= VECTOR


def _stages(span: Located, purpose: Purpose) -> list[Any]:
    if isinstance(span, Binned):
        return _binned_stages(span, purpose)
    if span.weights:
        return [SmallWindows((span,))]
    if span.whole:
        return [WholeAxes((Sliding(span.dim, span.size, 1, span.size),))]
    span = without_idle_taps(span)
    if span.window <= MOST_TAPS:
        return [SmallWindows((span,))]
    shared = math.gcd(span.window, span.stride) if span.dilation == 1 else 1
    tile = max(factor for factor in range(1, MOST_TAPS + 1) if shared % factor == 0)
    if tile > 1:
        return _tiled(span, tile, purpose)
    taps = _cheapest_split(span.window, purpose).taps
    if purpose in _DISJOINT and (rest := span.window % taps):
        head = replace(span, window=span.window - rest)
        tail = replace(span, window=rest, low=span.low - head.window * span.dilation)
        return [DisjointParts((_stages(head, purpose), _stages(tail, purpose)))]
    return _nested(span, taps, span.window // taps, purpose)


class _Split(NamedTuple):
    cost: int
    taps: int


@cache
def _cheapest_split(window: int, purpose: Purpose) -> _Split:
    """The taps of the outermost stage, and the cost of all stages.

    Taps that are left over widen the inner window of a max. In a sum they take a pass of their own.
    """

    def split(taps: int) -> _Split:
        inner, rest = divmod(window, taps)
        if purpose not in _DISJOINT:
            inner, rest = inner + rest, 0
        cost = a_pass + taps + _cheapest_split(inner, purpose).cost
        return _Split(cost + (a_pass + rest + 1 if rest else 0), taps)

    a_pass = _PASS_COST[purpose]
    if window <= MOST_TAPS:
        return _Split(a_pass + window, window)
    return min(map(split, range(2, min(MOST_TAPS, window // 2) + 1)))


def _nested(span: Sliding, taps: int, spacing: int, purpose: Purpose) -> list[Any]:
    """A long window is `taps` shorter ones, `spacing` taps apart. For a max they may overlap."""
    inner = replace(span, window=span.window - (taps - 1) * spacing, stride=1)
    outer = replace(span, window=taps, dilation=spacing * span.dilation)
    return _chained(inner, outer, purpose)


def _tiled(span: Sliding, tile: int, purpose: Purpose) -> list[Any]:
    """A factor that window and stride share is reduced once, for all windows."""
    inner = replace(span, window=tile, stride=tile)
    outer = replace(span, window=span.window // tile, stride=span.stride // tile)
    return _chained(inner, outer, purpose)


def _chained(inner: Sliding, outer: Sliding, purpose: Purpose) -> list[Any]:
    """Stores only those inner windows that reach a cell; to the outer ones, the rest is padding."""
    needed = (outer.out - 1) * outer.stride + outer.extent
    first = min(max(ceil_div(inner.low - inner.extent + 1, inner.stride), 0), needed - 1)
    stop = max(min(ceil_div(inner.size + inner.low, inner.stride), needed), first + 1)
    if purpose == "moments" and needed <= 2 * inner.size:
        # Padding the several arrays of a summary would cost more than storing empty windows.
        first, stop = 0, needed
    inner = replace(inner, out=stop - first, low=inner.low - first * inner.stride)
    outer = replace(outer, size=inner.out, low=first)
    return _stages(inner, purpose) + _stages(outer, purpose)


def _binned_stages(span: Binned, purpose: Purpose) -> list[Any]:
    """Each long bin is cut into the same number of short ones, which then lie regularly."""
    if span.window <= MOST_TAPS:
        return [SmallWindows((span,))]
    if span.uniform:
        every = Sliding(span.dim, span.size, span.size - span.window + 1, span.window)
        chosen = replace(span, size=every.out, window=1, overlap=1, stops=span.starts + 1)
        return [*_stages(every, purpose), SmallWindows((chosen,))]
    cuts = 2 ** math.ceil(math.log2(span.window / MOST_TAPS))
    xp = span.starts.__array_namespace__()
    quotient, remainder = xp.divmod((span.stops - span.starts)[:, None], cuts)
    cut = np.arange(cuts + 1, dtype=np.int32)[None]
    edges = span.starts[:, None] + cut * quotient + xp.minimum(cut, remainder)
    short = replace(
        span,
        out=span.out * cuts,
        window=ceil_div(span.window, cuts),
        starts=edges[:, :-1].ravel(),
        stops=edges[:, 1:].ravel(),
    )
    return [
        SmallWindows((short,)),
        *_stages(Sliding(span.dim, short.out, span.out, cuts, cuts), purpose),
    ]
