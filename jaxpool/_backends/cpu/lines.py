"""Passes along the last axis that run on from one line into the next.

A test for the border keeps a loop scalar, and so does a short line. Here a tap is read wherever it
falls in the flat array, and replaced afterwards if that was in another line.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._backends.arithmetic import Elementwise, Op, accumulator, identity
from jaxpool._backends.base import Backend
from jaxpool._backends.cpu.loops import in_one_loop
from jaxpool._backends.cpu.ordering import if_won
from jaxpool._backends.fused.stages import WindowPasses
from jaxpool._backends.plan import (
    LONG_ROW,
    MOST_TAPS,
    SHORTEST_LOOP,
    VECTOR,
    fills_vectors,
    row_length,
)
from jaxpool._backends.slices import between
from jaxpool._backends.taps import Located
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.limits import INT32_LIMIT
from jaxpool._geometry.sizes import ceil_div
from jaxpool._geometry.spans import Sliding

# Lines are joined into blocks of up to this many results, whose tables stay in the first cache.
_LONGEST_BLOCK = 1024
# Two blocks are copied in any case. With fewer than this, copying all of them is as cheap.
FEWEST_BLOCKS = 8
# LLVM reads cells that are further apart one at a time.
_LONGEST_STRIDE = 4
# Positions are int32, and with their margins they reach several times the size of the array.
_MOST_CELLS = INT32_LIMIT // 8


@dataclass(frozen=True)
class LinePasses(WindowPasses):
    """For arrays shaped `(blocks, cells)`, where a block is `joined` lines with windows `line`."""

    line: Sliding
    joined: int

    @classmethod
    def over(cls, backend: Backend, lines: int, line: Sliding) -> Self:
        """Joins the number of lines that leaves the smallest share of a block to scalar code."""
        in_step = line.size == line.out * line.stride
        most = max(_LONGEST_BLOCK // line.out, 1) if in_step else 1
        divisors = (count for count in range(1, most + 1) if lines % count == 0)
        joined = max(divisors, key=lambda count: count / (1 + count * line.out % VECTOR))
        return cls._joining(backend, line, joined)

    def read(
        self, x: Array, op: Op, prepare: Elementwise = jnp.asarray, fill: np.ndarray | None = None
    ) -> list[Array]:
        fill = identity(op, x.dtype) if fill is None else fill
        offsets = [tap * self.line.dilation - self.line.low for tap in range(self.line.window)]
        taps = zip(self._shifted(x, offsets), offsets, strict=True)
        return [jnp.where(self._outside(offset), fill, prepare(tap)) for tap, offset in taps]

    def missing(self) -> list[Array | bool]:
        """For each tap, whether it falls outside its line."""
        line = self.line
        return [self._outside(tap * line.dilation - line.low) for tap in range(line.window)]

    def transpose(
        self, cotangent: Array, winner: Array | None, dtype: DTypeLike, scale: Array | None = None
    ) -> Array:
        """Cell `n * stride + phase` gets the taps of that phase, from windows near the nth."""
        line, wide = self.line, accumulator(cotangent.dtype)
        groups = ceil_div(line.size, line.stride)
        lines = cotangent.size // line.out
        back = self.over(self.backend, lines, Sliding(1, line.out, groups, 1))
        places = [divmod(t * line.dilation - line.low, line.stride) for t in range(line.window)]
        offsets = [-lag for lag, _ in places]

        shares = [share.astype(wide) for share in back._shifted(cotangent, offsets)]
        if scale is not None:
            factors = back._repeated(scale, cotangent.shape, offsets)
            shares = list(map(jnp.multiply, shares, factors, strict=True))
        shares = [jnp.where(back._outside(at), 0, x) for x, at in zip(shares, offsets, strict=True)]
        if winner is not None:
            shares = list(
                map(if_won, shares, back._shifted(winner, offsets), range(line.window), strict=True)
            )
        phases = []
        for phase in range(line.stride):
            own = [share for share, place in zip(shares, places, strict=True) if place[1] == phase]
            phases.append(reduce(lax.add, own or [jnp.zeros_like(shares[0])]).astype(dtype))
        if line.stride == 1:
            return in_one_loop(self.backend, phases[0])[0]
        cells = self.backend.materialize(_interleaved(phases))
        return cells.reshape(lines, -1)[:, : line.size]

    def scaled(self, results: Array, scale: Array, shape: Shape) -> Array:
        """`results * scale`, where `scale` broadcasts to the `shape` that the blocks stand for."""
        line = Sliding(1, self.line.out, self.line.out, 1)
        same = self._joining(self.backend, line, self.joined)
        return results * same._repeated(scale, shape, [0])[0]

    @classmethod
    def _joining(cls, backend: Backend, line: Sliding, joined: int) -> Self:
        block = replace(line, dim=1, size=joined * line.size, out=joined * line.out)
        return cls(backend, (block,), line, joined)

    def _outside(self, offset: int) -> Array | bool:
        """For each window of a block, whether the cell at this offset is in another line."""
        line = self.line
        first, stop = ceil_div(-offset, line.stride), ceil_div(line.size - offset, line.stride)
        if first <= 0 and stop >= line.out:
            return False
        window = self._window_numbers
        return (first > 0 and window < first) | (stop < line.out and window >= stop)

    @cached_property
    def _window_numbers(self) -> Array:
        """Each window's number in its line. If LLVM could see them, it would branch on them."""
        numbers = lax.broadcasted_iota(np.int32, (self.joined, self.line.out), 1)
        return self.backend.materialize(numbers).reshape(1, -1)

    def _shifted(self, x: Array, offsets: Sequence[int]) -> list[Array]:
        """For each offset, the cell that far from the start of each window, in whichever line."""
        size, flat, length, step = self.spans[0].size, x.ravel(), self._reach, self.line.stride
        blocks, (before, after) = x.size // size, self._margins(offsets)
        number = lax.iota(np.int32, blocks)[:, None]
        if before == after == 0:
            rows = x.reshape(blocks, size)
            return [lax.slice_in_dim(rows, at, at + length, step, axis=1) for at in offsets]
        if blocks < FEWEST_BLOCKS or max(before, after) > size:
            padded = self._between_margins(offsets, flat)
            return [self._from(padded, number * size + before + offset) for offset in offsets]

        # A gather moves a slice that would leave the array, so the end blocks come from a copy.
        # It is written as an update, for which XLA does not wake a second thread.
        copied = jnp.concatenate([flat[: size + after], flat[-size - before :]])
        blank = jnp.full_like(x, 0, shape=(before + len(copied) + after,))
        ends = lax.dynamic_update_slice(self.backend.materialize(blank), copied, [before])
        ends = self.backend.materialize(ends)

        def shifted(offset: int) -> Array:
            tap = self._from(flat, number * size + offset)
            for leaves, end, start in (
                (offset < 0, 0, before + offset),
                (offset + length > size, blocks - 1, len(ends) - after - size + offset),
            ):
                if leaves:
                    copy = lax.slice(ends, [start], [start + length], [step])
                    tap = jnp.where(number == end, copy[None], tap)
            return tap

        return [shifted(offset) for offset in offsets]

    def _repeated(self, x: Array, shape: Shape, offsets: Sequence[int]) -> list[Array]:
        """`_shifted` for `x` broadcast to `shape`, from a table that holds whole blocks of it.

        Reading `x` itself would take a division for each cell, which keeps a loop scalar.
        """
        if x.size == 1:
            return [x.reshape(())] * len(offsets)
        size, varying = self.spans[0].size, next(d for d, n in enumerate(x.shape) if n > 1)
        period = math.prod(shape[varying:])
        cells = math.lcm(period, size)
        table = jnp.broadcast_to(x.reshape(x.shape[varying:]), (cells // period, *shape[varying:]))
        table = self._between_margins(offsets, self.backend.materialize(table).ravel())
        starts = lax.iota(np.int32, math.prod(shape) // size)[:, None] * size % cells
        return [self._from(table, starts + self._margins(offsets)[0] + at) for at in offsets]

    @property
    def _reach(self) -> int:
        """The cells from the start of a block's first window to the start of its last."""
        return (self.spans[0].out - 1) * self.line.stride + 1

    def _margins(self, offsets: Sequence[int]) -> tuple[int, int]:
        """How far taps at these offsets fall before a block, and after it."""
        return max(-min(offsets), 0), max(max(offsets) + self._reach - self.spans[0].size, 0)

    def _between_margins(self, offsets: Sequence[int], flat: Array) -> Array:
        return between(flat, 0, self._margins(offsets), 0)

    def _from(self, cells: Array, starts: Array) -> Array:
        """One tap for each block, given where in a flat array its first window reads."""
        numbers = lax.GatherDimensionNumbers((1,), (), (0,))
        taken = lax.gather(cells, starts, numbers, (self._reach,), mode="clip")
        return lax.slice_in_dim(taken, 0, self._reach, self.line.stride, axis=1)


def line_passes(backend: Backend, spans: Sequence[Located], shape: Shape) -> LinePasses | None:
    """The passes for a stage of one axis, unless its rows make a better loop or nothing does."""
    line = with_rows(spans[0], shape) if len(spans) == 1 else None
    if line is None or line.stride > _LONGEST_STRIDE or line.window > MOST_TAPS:
        return None
    lines, row = math.prod(shape[: line.dim]), row_length(shape, line.dim)
    if not _is_small(lines * max(line.size, line.out)):
        return None
    if row >= LONG_ROW or (fills_vectors(row) and lines < FEWEST_BLOCKS):
        return None
    if not has_short_pads(line):
        return None
    passes = LinePasses.over(backend, lines, line)
    return passes if passes.spans[0].out >= SHORTEST_LOOP else None


def with_rows(span: Located, shape: Shape) -> Sliding | None:
    """The same windows on an axis that has taken in its rows. A stride rules that out."""
    row = math.prod(shape[span.dim + 1 :])
    if not isinstance(span, Sliding) or span.weights or (span.stride > 1 and row != 1):
        return None
    longer = {name: getattr(span, name) * row for name in ("size", "out", "dilation", "low")}
    return replace(span, **longer) if _is_small(longer["size"]) else None


def has_short_pads(span: Sliding) -> bool:
    """Whether a padded copy stays within a few times the size of the input."""
    return max(span.low, span.overhang) <= 2 * span.size


def _is_small(cells: int) -> bool:
    return isinstance(cells, int) and cells <= _MOST_CELLS


def _interleaved(phases: Sequence[Array]) -> Array:
    """`stack` on a new last axis. LLVM unrolls that axis, and then drops the pads and the sums."""
    nothing = -identity("add", phases[0].dtype)
    pads = ([(0, 0, 0), (0, 0, 0), (n, len(phases) - 1 - n, 0)] for n in range(len(phases)))
    return reduce(
        lax.add, map(lambda x, pad: lax.pad(x[..., None], nothing, pad), phases, pads, strict=True)
    )
