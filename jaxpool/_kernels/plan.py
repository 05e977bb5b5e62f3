"""Breaks windows of any size into stages of a few taps, so that cost does not follow volume.

A plan depends on the geometry alone. Its winners are therefore the same arrays on every platform.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from jaxpool._geometry.spans import Binned, Sliding, Span, ceil_div, output_shape
from jaxpool._kernels.taps import Placed, placed
from jaxpool._kernels.unrolled import Unrolled, has_long_rows
from jaxpool._kernels.whole import Whole

_MOST_TAPS = 13
_MOST_JOINT_TAPS = 27

Stage: TypeAlias = Unrolled | Whole
Purpose: TypeAlias = Literal["sum", "extreme", "winners"]


@dataclass(frozen=True)
class Pieces:
    """A long sum, as disjoint pieces that each have stages of their own."""

    parts: tuple[list["Stage | Pieces"], ...]


def plan(spans: Sequence[Span], shape: tuple[Any, ...], purpose: Purpose) -> list[Any]:
    """The stages in the order they run. Only a sum's plan can hold `Pieces`."""
    # Taking the last axis first is what makes ties go to the first cell in row-major order.
    # Without winners the order is free, and the first axis vectorizes best.
    ordered = sorted(map(placed, spans), key=lambda span: span.dim, reverse=purpose == "winners")
    moving = [span for span in ordered if not _leaves_alone(span)] or ordered[:1]
    stages: list[Any] = []
    for span in moving:
        for stage in _stages(span, disjoint=purpose == "sum"):
            joint = _joined(stages[-1], stage, shape) if stages else None
            stages[-1:] = [joint] if joint else [*stages[-1:], stage]
        shape = output_shape(shape, (span,))
    return stages


def _leaves_alone(span: Placed) -> bool:
    if isinstance(span, Binned):
        return False
    return span.window == span.stride == 1 and span.low == span.overhang == 0


def _joined(earlier: Any, later: Any, shape: tuple[Any, ...]) -> Stage | None:
    """One stage for both, where that is cheaper than storing the array between them."""
    if type(earlier) is not type(later) or isinstance(later, Pieces):
        return None
    spans = tuple(sorted(earlier.spans + later.spans, key=lambda span: span.dim))
    if isinstance(later, Whole):
        return Whole(spans)
    if [span.dim for span in spans] != list(range(spans[0].dim, spans[0].dim + len(spans))):
        return None
    taps = math.prod(span.window for span in spans)
    covers = math.prod(span.covers for span in spans)
    if has_long_rows(shape, spans[-1].dim):
        pays = max(taps, covers) <= 9 or (taps <= _MOST_JOINT_TAPS and covers <= 8)
    else:
        pays = taps <= 9 and covers <= 4 and not any(span.ragged for span in spans)
    return Unrolled(spans) if pays else None


def _stages(span: Placed, disjoint: bool) -> list[Any]:
    if isinstance(span, Binned):
        return _binned_stages(span, disjoint)
    if span.weights:
        return [Unrolled((span,))]
    if span.whole:
        return [Whole((Sliding(span.dim, span.size, 1, span.size),))]
    span = _without_idle_taps(span)
    if span.window <= _MOST_TAPS:
        return [Unrolled((span,))]
    shared = math.gcd(span.window, span.stride) if span.dilation == 1 else 1
    tile = max(factor for factor in range(1, _MOST_TAPS + 1) if shared % factor == 0)
    if tile > 1:
        return _tiled(span, tile, disjoint)
    levels = math.ceil(math.log(span.window, _MOST_TAPS))
    taps = math.ceil(span.window ** (1 / levels))
    if disjoint:
        taps = min(range(taps // 2, _MOST_TAPS + 1), key=lambda n: (span.window % n, abs(n - taps)))
        if rest := span.window % taps:
            head = replace(span, window=span.window - rest)
            tail = replace(span, window=rest, low=span.low - head.window * span.dilation)
            return [Pieces((_stages(head, disjoint), _stages(tail, disjoint)))]
    return _nested(span, taps, span.window // taps, disjoint)


def _without_idle_taps(span: Sliding) -> Sliding:
    """Drops the taps that read only padding, in every window."""
    first = max(ceil_div(span.low - (span.out - 1) * span.stride, span.dilation), 0)
    stop = min(ceil_div(span.size + span.low, span.dilation), span.window)
    first = min(first, span.window - 1)
    span = replace(span, window=max(stop - first, 1), low=span.low - first * span.dilation)
    return replace(span, stride=span.extent) if span.out == 1 else span


def _nested(span: Sliding, taps: int, spacing: int, disjoint: bool) -> list[Any]:
    """A long window is `taps` shorter ones, `spacing` taps apart. For a max they may overlap."""
    inner = replace(span, window=span.window - (taps - 1) * spacing, stride=1)
    outer = replace(span, window=taps, dilation=spacing * span.dilation)
    return _chained(inner, outer, disjoint)


def _tiled(span: Sliding, tile: int, disjoint: bool) -> list[Any]:
    """A factor that window and stride share is reduced once, for all windows."""
    inner = replace(span, window=tile, stride=tile)
    outer = replace(span, window=span.window // tile, stride=span.stride // tile)
    return _chained(inner, outer, disjoint)


def _chained(inner: Sliding, outer: Sliding, disjoint: bool) -> list[Any]:
    """Stores only those inner windows that reach a cell; to the outer ones, the rest is padding."""
    needed = (outer.out - 1) * outer.stride + outer.extent
    first = min(max(ceil_div(inner.low - inner.extent + 1, inner.stride), 0), needed - 1)
    stop = max(min(ceil_div(inner.size + inner.low, inner.stride), needed), first + 1)
    inner = replace(inner, out=stop - first, low=inner.low - first * inner.stride)
    outer = replace(outer, size=inner.out, low=first)
    return _stages(inner, disjoint) + _stages(outer, disjoint)


def _binned_stages(span: Binned, disjoint: bool) -> list[Any]:
    """Each long bin is cut into the same number of short ones, which then lie regularly."""
    if span.window <= _MOST_TAPS:
        return [Unrolled((span,))]
    if span.uniform:
        every = Sliding(span.dim, span.size, span.size - span.window + 1, span.window)
        chosen = replace(span, size=every.out, window=1, covers=1, stops=span.starts + 1)
        return [*_stages(every, disjoint), Unrolled((chosen,))]
    cuts = 2 ** math.ceil(math.log2(span.window / _MOST_TAPS))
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
        Unrolled((short,)),
        *_stages(Sliding(span.dim, short.out, span.out, cuts, cuts), disjoint),
    ]
