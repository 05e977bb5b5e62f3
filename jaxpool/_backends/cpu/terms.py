"""Spreads terms over whole axes on a CPU."""

from dataclasses import dataclass

from jax import Array, lax

from jaxpool._backends.cpu.loops import in_one_loop
from jaxpool._backends.fused.terms import WholeAxisTerms
from jaxpool._backends.plan import LONG_ROW, row_length
from jaxpool._backends.terms import Term
from jaxpool._backends.trees import Tree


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

    def _folds(self, size: int) -> bool:
        return True
