"""Reduces terms over whole axes on a CPU."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._backends.cpu.loops import in_one_loop
from jaxpool._backends.fused.terms import WholeAxisTerms, over_taps, stored_together, taps_along
from jaxpool._backends.plan import LONG_ROW, MOST_TAPS, are_neighbours, has_long_rows, row_length
from jaxpool._backends.terms import Reduce, Term, on_every_cell
from jaxpool._backends.trees import Tree
from jaxpool._geometry.spans import Sliding

# The cells of a whole axis that are summarized in registers, before anything is stored.
_MOST_FOLDED = 16
_FEWEST_FOLDED = 7
# A smaller input stays in the cache, where a pass for each reduction costs little.
_FEWEST_CELLS_TO_FOLD = 2**17


@dataclass(frozen=True)
class CpuWholeAxisTerms(WholeAxisTerms):
    def spread(self, cells: Tree, term: Term, *windows: Tree) -> Array:
        # Shared with the forward pass, the terms would be stored, which costs more than this.
        cells, spans = lax.optimization_barrier(cells), self.passes.spans
        terms = super().spread(cells, term, *windows)
        if not self._merges or row_length(terms.shape, terms.ndim - 2) >= LONG_ROW:
            return terms
        # LLVM leaves so short a last axis scalar.
        flat = lax.collapse(terms, spans[0].dim, spans[-1].dim + 1)
        return in_one_loop(self.passes.backend, flat)[0].reshape(terms.shape)

    def summarize(
        self, cells: Tree, merge: Callable[[Reduce], Tree], finish: Callable[[Tree], Tree]
    ) -> Tree:
        """A large input is read once: its cells are summarized in groups, and those are merged."""
        backend, spans, x = self.passes.backend, self.passes.spans, jax.tree.leaves(cells)[0]
        dim, size = spans[0].dim, math.prod(span.size for span in spans)
        large = isinstance(x.size, int) and x.size >= _FEWEST_CELLS_TO_FOLD
        if not (large and self._merges) or size <= MOST_TAPS:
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
            found = merge(partial(over_taps, taps_along(cells, dim, starts, count, step)))
            return jax.tree.map(partial(on_every_cell, spans=[Sliding(dim, count, 1, 1)]), found)

        cells = jax.tree.map(on_one_axis, cells)
        divisors = (n for n in range(_MOST_FOLDED, _FEWEST_FOLDED - 1, -1) if size % n == 0)
        taps = next(divisors, min(size, _MOST_FOLDED))
        count, rest = divmod(size, taps)
        # Without rows to run along, a loop runs along the axis, so a group's cells lie far apart.
        starts, step = (range(taps), taps) if rows else (range(0, taps * count, count), 1)
        parts = stored_together(backend, groups(starts, count, step), dim + len(spans) * rows)
        if rest:
            last = stored_together(backend, groups(range(size - rest, size), 1, 1))
            parts = jax.tree.map(lambda *both: jnp.concatenate(both, dim), parts, last)
        groups_left = count + bool(rest)
        remaining = backend.terms((Sliding(dim, groups_left, 1, groups_left),), self.neutral)
        return remaining.together(parts, lambda reduce: finish(merge(reduce)))

    @property
    def _merges(self) -> bool:
        """Whether the pooled axes can become one."""
        return self.passes.backend.rearranges and are_neighbours(self.passes.spans)
