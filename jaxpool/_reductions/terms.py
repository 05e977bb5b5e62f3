"""Kernels that reduce an elementwise term over every pair of a window and one of its cells.

The derivative of such a sum is another one, onto the windows or onto the cells. So each order takes
a single fused pass, and no array is stored per tap.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from jaxpool._backends.arithmetic import Op
from jaxpool._backends.base import Backend
from jaxpool._backends.kernel import Kernel
from jaxpool._backends.terms import Grouping, Term, spans_of
from jaxpool._backends.trees import Tree, flatten
from jaxpool._geometry.spans import Segments, input_shape, output_shape

# The values of the cells, and a tuple of values of the windows.
type Operands = tuple[Tree, tuple[Tree, ...]]


def reduce_terms(
    cells: Tree, grouping: Grouping, neutral: float, op: Op, term: Term, *windows: Tree
) -> Array:
    """Reduces `term(cell, *window)` over each window. Only a sum has a derivative."""
    operands = (cells, windows) if op == "add" else lax.stop_gradient((cells, windows))
    return TermReduction(op, term, neutral)(operands, grouping)


def partial_jvp(function: Callable[[Tree], Tree], primals: Tree, tangents: Tree) -> Tree:
    """`jax.jvp`, where a tangent of None leaves its primal a constant."""
    leaves, tree = flatten(primals)
    given = {i: t for i, t in enumerate(tree.flatten_up_to(tangents)) if t is not None}

    def of_some(some: dict[int, Array]) -> Tree:
        return function(tree.unflatten([some.get(i, x) for i, x in enumerate(leaves)]))

    shapes = {i: jnp.broadcast_shapes(leaves[i].shape, t.shape) for i, t in given.items()}
    pair = [{i: jnp.broadcast_to(side[i], shapes[i]) for i in given} for side in (leaves, given)]
    return jax.jvp(of_some, pair[:1], pair[1:])


def term_type(term: Term, operands: Operands, grouping: Grouping) -> ShapeDtypeStruct:
    """The shape and dtype of a reduction of `term`."""
    spans = spans_of(grouping)
    cells, windows = jax.tree.map(
        lambda x: ShapeDtypeStruct(output_shape(x.shape, spans), x.dtype), operands
    )
    found = jax.eval_shape(term, cells, *windows)
    shapes = [output_shape(x.shape, spans) for x in (found, *jax.tree.leaves(grouping))]
    return ShapeDtypeStruct(jnp.broadcast_shapes(*shapes), found.dtype)


@dataclass(frozen=True)
class GroupKernel(Kernel):
    """A kernel whose arrays all broadcast, and whose one constant is a `Grouping`."""

    def batch(self, size: int, mapped: Sequence[bool], x: Tree, *constants: Grouping) -> Tree:
        """Mapped segments become those of a batch, which share one table and scatter faster."""

        def for_each(array: Array) -> Array:
            return jnp.broadcast_to(array, (size, *array.shape[1:]))

        if not isinstance(constants[0], Segments):
            return super().batch(size, mapped, x, *constants)
        leaves, tree = flatten((x, constants))
        first, *rest = (a if has else a[None] for a, has in zip(leaves, mapped, strict=True))
        x, (segments,) = tree.unflatten([for_each(first), *rest])
        return jax.tree.map(for_each, self(x, replace(segments, dim=segments.dim + 1)))


@dataclass(frozen=True)
class TermReduction(GroupKernel):
    op: Op
    term: Term
    neutral: float
    onto_cells: bool = False

    def results(self, operands: Operands, grouping: Grouping) -> ShapeDtypeStruct:
        like = term_type(self.term, operands, grouping)
        shape = input_shape(like.shape, spans_of(grouping)) if self.onto_cells else like.shape
        return ShapeDtypeStruct(shape, like.dtype)

    def run(self, backend: Backend, operands: Operands, grouping: Grouping) -> Array:
        terms, (cells, windows) = backend.terms(grouping, self.neutral), operands
        if self.onto_cells:
            found = terms.spread(cells, self.term, *windows)
        else:
            found = terms.reduce(cells, self.op, self.term, *windows)
        return jnp.broadcast_to(found, self.results(operands, grouping).shape)

    def jvp(
        self, operands: Operands, tangents: Operands, grouping: Grouping
    ) -> tuple[Array, Array]:
        def term(cell: Tree, window: Tree, window_tangent: Tree) -> Array:
            primals, tangents = (cell[0], window), (cell[1], window_tangent)
            return partial_jvp(lambda both: self.term(both[0], *both[1]), primals, tangents)[1]

        cells, windows = zip(operands, tangents, strict=True)
        return self(operands, grouping), replace(self, term=term)((cells, windows), grouping)

    def transpose(self, cotangent: Array, operands: Operands, grouping: Grouping) -> Operands:
        leaves, tree = flatten(operands)
        linear = {i: x.dtype for i, x in enumerate(leaves) if isinstance(x, ShapeDtypeStruct)}
        cells, windows = tree.unflatten([None if i in linear else x for i, x in enumerate(leaves)])
        given = (cotangent, None) if self.onto_cells else (None, cotangent)
        known = (cells, given[0]), (windows, given[1])

        def term(target: int, cell: Tree, window: Tree, window_cotangent: Array | None) -> Array:
            """What one pair sends back to one of the values in which `self.term` is linear."""
            arrays = jax.tree.leaves((cell, window, window_cotangent))
            like = jnp.broadcast_arrays(*arrays)[0]
            given = cell[1] if window_cotangent is None else window_cotangent
            values = tree.flatten_up_to((cell[0], window))
            for i, dtype in linear.items():
                values[i] = jnp.zeros_like(like, dtype)

            def of_target(x: Array) -> Array:
                cell, window = tree.unflatten([*values[:target], x, *values[target + 1 :]])
                return jnp.broadcast_to(self.term(cell, *window), like.shape)

            (sent,) = jax.vjp(of_target, values[target])[1](jnp.broadcast_to(given, like.shape))
            # An inner window that no output reads has no cotangent, and its NaN must go nowhere.
            return jnp.where((given == 0) & (sent != sent), 0, sent)

        def sent_to(target: int, like: ShapeDtypeStruct) -> Array:
            is_cell = target < len(jax.tree.leaves(operands[0]))
            # Unless the first array is known, the one that takes its place is missing as 0.
            neutral = 0 if 0 in linear else self.neutral
            full = TermReduction("add", partial(term, target), neutral, is_cell)(known, grouping)
            broadcast = [dim for dim, size in enumerate(like.shape) if size != full.shape[dim]]
            return full.sum(broadcast, keepdims=True) if broadcast else full

        return tree.unflatten(
            [sent_to(i, x) if i in linear else None for i, x in enumerate(leaves)]
        )
