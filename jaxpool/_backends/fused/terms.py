"""Reduces terms over windows of a few taps, and over whole axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends import slices
from jaxpool._backends.arithmetic import COMBINE, Elementwise, Op
from jaxpool._backends.base import Backend
from jaxpool._backends.fused import gathers
from jaxpool._backends.fused.stages import WholeAxisPasses, WindowPasses
from jaxpool._backends.plan import MOST_TAPS, are_neighbours, has_long_rows
from jaxpool._backends.taps import every_tap
from jaxpool._backends.terms import Reduce, Term, Terms, neutral_like, on_every_cell, only
from jaxpool._backends.trees import Tree, flatten
from jaxpool._geometry.spans import Runs, Sliding

# The cells of a whole axis that are summarized in registers, before anything is stored.
_MOST_FOLDED = 16
_FEWEST_FOLDED = 7
# A smaller input stays in the cache, where a pass for each reduction costs little.
_FEWEST_CELLS_TO_FOLD = 2**17


@dataclass(frozen=True)
class WindowTerms(Terms):
    passes: WindowPasses
    runs: Runs | None = None

    def reduce(self, cells: Tree, op: Op, term: Term, *windows: Tree) -> Array:
        return _stored_reduction(self, cells, op, term, windows)

    def together(self, cells: Tree, function: Callable[[Reduce], Tree]) -> Tree:
        found = function(partial(_over_taps, self._taps(cells)))
        return _stored_together(self.passes.backend, found)

    def spread(self, cells: Tree, term: Term, *windows: Tree) -> Array:
        backend, spans = self.passes.backend, self.passes.sliding
        if not backend.rearranges:
            shares = [term(tap, *windows) for tap in self._taps(cells)]
            placed = zip(self._within_runs(shares, 0), every_tap(spans), strict=True)
            return reduce(jnp.add, (slices.write_tap(share, spans, at) for share, at in placed))

        shape = jnp.broadcast_shapes(*(x.shape for x in jax.tree.leaves(cells)))
        if all(span.stride == 1 for span in spans) and not has_long_rows(shape, spans[-1].dim):
            return self._spread_by_mirroring(cells, term, windows)

        def share(take: Elementwise, coverings: Sequence[gathers.Covering]) -> Array:
            holds = reduce(jnp.logical_and, [covering.holds for covering in coverings])
            if self.runs:
                holds &= take(self.runs.owners) == self.runs.ids
            return jnp.where(holds, term(cells, *jax.tree.map(take, windows)), 0)

        # Otherwise each window's values are computed again for every one of its cells.
        windows = jax.tree.map(backend.materialize, windows)
        return backend.materialize(gathers.sum_over_covering(share, spans, len(shape), True))

    def _spread_by_mirroring(self, cells: Tree, term: Term, windows: Sequence[Tree]) -> Array:
        mirrored = tuple(span.mirrored for span in self.passes.sliding)
        one = jnp.ones((1,) * jax.tree.leaves(cells)[0].ndim, np.int32)
        ids, owners = (self.runs.ids, self.runs.owners) if self.runs else (one, one)

        def share(window: tuple[Array, Sequence[Tree]], cell: Tree, id: Array) -> Array:
            return jnp.where((window[0] == id) & (id > 0), term(cell, *window[1]), 0)

        return self.passes.backend.terms(mirrored, 0).reduce(
            (owners, windows), "add", share, cells, ids
        )

    def _taps(self, cells: Tree) -> list[Tree]:
        leaves, tree = flatten(cells)
        arrays = map(self._read, leaves, neutral_like(leaves, self.neutral), strict=True)
        taps = [tree.unflatten(tap) for tap in zip(*arrays, strict=True)]
        return self._within_runs(taps, self.neutral)

    def _within_runs(self, taps: list[Tree], neutral: float) -> list[Tree]:
        if not self.runs:
            return taps
        owners, ids = self.runs.owners, self._read(self.runs.ids, 0)
        return [only(id == owners, tap, neutral) for id, tap in zip(ids, taps, strict=True)]

    def _read(self, x: Array, missing: float) -> list[Array]:
        spans = self.passes.sliding
        if any(x.shape[span.dim] != span.size for span in spans):
            if x.size == 1 and not any(span.padded for span in spans):
                return [x] * math.prod(span.window for span in spans)
            # XLA would pool a constant while it compiles, which is slow.
            x = on_every_cell(lax.optimization_barrier(x), spans)
        return self.passes.read(x, "add", fill=np.asarray(missing, x.dtype))


@dataclass(frozen=True)
class WholeAxisTerms(Terms):
    passes: WholeAxisPasses

    def reduce(self, cells: Tree, op: Op, term: Term, *windows: Tree) -> Array:
        if self._has_few_cells:
            return _stored_reduction(self, cells, op, term, windows)
        terms = on_every_cell(term(cells, *windows), self.passes.spans)
        return self.passes.add_terms(terms) if op == "add" else self.passes.reduce(terms, op)

    def together(self, cells: Tree, function: Callable[[Reduce], Tree]) -> Tree:
        if not self._has_few_cells:
            return function(partial(self.reduce, cells))
        (span,) = self.passes.spans
        taps = _taps_along(cells, span.dim, range(span.size), 1, 1)
        return _stored_together(self.passes.backend, function(partial(_over_taps, taps)))

    def spread(self, cells: Tree, term: Term, *windows: Tree) -> Array:
        return on_every_cell(term(cells, *windows), self.passes.spans)

    def summarize(
        self, cells: Tree, merge: Callable[[Reduce], Tree], finish: Callable[[Tree], Tree]
    ) -> Tree:
        """A large input is read once: its cells are summarized in groups, and those are merged."""
        backend, spans, x = self.passes.backend, self.passes.spans, jax.tree.leaves(cells)[0]
        dim, size = spans[0].dim, math.prod(span.size for span in spans)
        large = isinstance(x.size, int) and x.size >= _FEWEST_CELLS_TO_FOLD
        if not (large and self._merges and self._folds(size)) or size <= MOST_TAPS:
            return super().summarize(cells, merge, finish)
        rows = has_long_rows(x.shape, spans[-1].dim)
        if not rows and size < _MOST_FOLDED**2:
            return super().summarize(cells, merge, finish)

        def on_one_axis(x: Array) -> Array:
            if x.size == 1:
                return x
            shape = *x.shape[:dim], size, *[1] * len(spans[1:]), *x.shape[spans[-1].dim + 1 :]
            return on_every_cell(x, spans).reshape(shape)

        def groups(starts: Sequence[int], count: int, step: int) -> Tree:
            found = merge(partial(_over_taps, _taps_along(cells, dim, starts, count, step)))
            return jax.tree.map(partial(on_every_cell, spans=[Sliding(dim, count, 1, 1)]), found)

        cells = jax.tree.map(on_one_axis, cells)
        divisors = (n for n in range(_MOST_FOLDED, _FEWEST_FOLDED - 1, -1) if size % n == 0)
        taps = next(divisors, min(size, _MOST_FOLDED))
        count, rest = divmod(size, taps)
        # Without rows to run along, a loop runs along the axis, so a group's cells lie far apart.
        starts, step = (range(taps), taps) if rows else (range(0, taps * count, count), 1)
        parts = _stored_together(backend, groups(starts, count, step), dim + len(spans) * rows)
        if rest:
            last = _stored_together(backend, groups(range(size - rest, size), 1, 1))
            parts = jax.tree.map(lambda *both: jnp.concatenate(both, dim), parts, last)
        groups_left = count + bool(rest)
        remaining = backend.terms((Sliding(dim, groups_left, 1, groups_left),), self.neutral)
        return remaining.together(parts, lambda reduce: finish(merge(reduce)))

    def _folds(self, size: int) -> bool:
        """Between merged axes and a long reduction, XLA's GPU compiler would transpose each tap."""
        return len(self.passes.spans) == 1 or size <= _MOST_FOLDED * MOST_TAPS

    @property
    def _merges(self) -> bool:
        """Whether the pooled axes can become one."""
        return self.passes.backend.rearranges and are_neighbours(self.passes.spans)

    @property
    def _has_few_cells(self) -> bool:
        first, *others = self.passes.spans
        few = not others and not first.symbolic and first.size <= MOST_TAPS
        return few and self.passes.backend.rearranges


def _stored_reduction(terms: Terms, cells: Tree, op: Op, term: Term, windows: Tree) -> Array:
    """It may be a scale or a centre, which XLA must not round anew for each of its users."""
    found = terms.together(cells, lambda reduce: reduce(op, term, *windows))
    return lax.optimization_barrier(found)


def _taps_along(cells: Tree, dim: int, starts: Sequence[int], count: int, step: int) -> list[Tree]:
    """For each start, `count` cells that lie `step` apart."""

    def tap(start: int, x: Array) -> Array:
        stop = start + (count - 1) * step + 1
        return x if x.shape[dim] == 1 else lax.slice_in_dim(x, start, stop, step, dim)

    return [jax.tree.map(partial(tap, start), cells) for start in starts]


def _over_taps(taps: Sequence[Tree], op: Op, term: Term, *windows: Tree) -> Array:
    return reduce(COMBINE[op], (term(tap, *windows) for tap in taps))


def _stored_together(backend: Backend, results: Tree, row_dim: int | None = None) -> Tree:
    """Ends a pass, whose innermost loop runs over the axes from `row_dim` on."""
    leaves, tree = flatten(results)
    shape = jnp.broadcast_shapes(*(x.shape for x in leaves))
    flat = shape if row_dim is None else (*shape[:row_dim], math.prod(shape[row_dim:]))
    full = [x.reshape(flat) for x in leaves if x.shape == shape]
    stored = iter(backend.store(*full) if full else ())
    return tree.unflatten([next(stored).reshape(shape) if x.shape == shape else x for x in leaves])
