"""Runs any statistic on any domain, and differentiates it by its written slopes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax
from jax.custom_derivatives import SymbolicZero

from jaxpool._backends.arithmetic import Op
from jaxpool._backends.base import Backend
from jaxpool._backends.kernel import keeping_backend
from jaxpool._backends.staging import in_stages
from jaxpool._backends.terms import Grouping, Reduce, Term, spans_of
from jaxpool._backends.trees import Tree
from jaxpool._geometry.spans import output_shape
from jaxpool._reductions.domain import Domain
from jaxpool._reductions.materialize import materialize
from jaxpool._reductions.statistics.base import Statistic, Summary
from jaxpool._reductions.terms import GroupKernel, partial_jvp, reduce_terms

# The parts, and the parameters of the windows.
type Operands = tuple[Summary, tuple[Array, ...]]


def evaluate(statistic: Statistic, x: Array, domain: Domain, *parameters: Array) -> Array:
    """The statistic of each window."""
    if domain.keep is not None:
        x = jnp.where(domain.keep, x, jnp.asarray(statistic.neutral, x.dtype))
    if statistic.purpose == "moments" and domain.gathered:
        x = materialize(x)
    weights = domain.weights
    if weights is None and not statistic.ignores_neutral:
        weights = jnp.ones((1,) * x.ndim, bool) if domain.keep is None else domain.keep
    function = jax.custom_jvp(keeping_backend(partial(_value, statistic)))
    function.defjvp(keeping_backend(partial(_value_and_tangent, statistic)), symbolic_zeros=True)
    return function((statistic.cells(x, weights), parameters), domain.grouping)


class _Step(NamedTuple):
    parts: Summary
    stage: Grouping
    summary: Summary


def _steps(
    statistic: Statistic, operands: Operands, grouping: Grouping
) -> tuple[Summary, list[_Step]]:
    """The summary of each window, and the stages that led to it."""
    (cells, parameters), steps = operands, []

    def merge(parts: Summary, stage: Grouping) -> Summary:
        origin, sums = _Summarize(statistic)((parts, parameters), stage)
        steps.append(_Step(parts, stage, Summary(lax.stop_gradient(origin), sums)))
        return steps[-1].summary

    return in_stages(merge, cells, grouping, statistic.neutral, statistic.purpose), steps


def _value(statistic: Statistic, operands: Operands, grouping: Grouping) -> Array:
    summary, steps = _steps(statistic, operands, grouping)
    if summary is not steps[-1].summary:
        return statistic.value(summary, *operands[1])
    # Asked for its value alone, the last stage stores no summary. The other call is dropped.
    return _Summarize(statistic, finish=True)((steps[-1].parts, operands[1]), steps[-1].stage)


def _value_and_tangent(
    statistic: Statistic, primals: tuple[Operands, Grouping], tangents: tuple[Operands, Grouping]
) -> tuple[Array, Array]:
    """The tangent of the input follows the slopes. JAX derives those of weights and parameters."""
    (cells, parameters), grouping = primals
    d_cells, d_parameters = jax.tree.map(
        lambda tangent: None if isinstance(tangent, SymbolicZero) else tangent, tangents[0]
    )

    def value(operands: Operands) -> tuple[Array, tuple[Summary, list[_Step]]]:
        summary, steps = _steps(statistic, operands, grouping)
        return statistic.value(summary, *operands[1]), (summary, steps)

    others = d_cells._replace(origin=(None, *d_cells.origin[1:])), d_parameters
    if jax.tree.leaves(others):
        (result, (summary, steps)), (tangent, _) = partial_jvp(value, primals[0], others)
    else:
        (result, (summary, steps)), tangent = value(primals[0]), None
    if (dx := d_cells.origin[0]) is None:
        return result, tangent

    def merge(sums: Sequence[Array], _: Grouping) -> Sequence[Array]:
        parts, stage, window = steps.pop(0)

        def slope(number: int, part: tuple[Summary, Sequence[Array]], *window: Tree) -> Array:
            return statistic.slopes(*part, *window)[number]

        reduce = partial(reduce_terms, (parts, sums), stage, statistic.neutral, "add")
        return [reduce(partial(slope, n), window, *parameters) for n in range(statistic.orders)]

    weighted: Sequence[Array] = [dx * cells.sums[0] if cells.sums else dx]
    sums = in_stages(merge, weighted, grouping, 0, statistic.purpose)
    along_x = statistic.tangent(summary, sums, *parameters)
    return result, along_x if tangent is None else tangent + along_x


@dataclass(frozen=True)
class _Summarize(GroupKernel):
    """One stage. With `finish` it gives the value."""

    statistic: Statistic
    finish: bool = False

    def results(self, operands: Operands, stage: Grouping) -> Tree:
        def one_term(parts: Summary, parameters: tuple[Array, ...]) -> Tree:
            def reduce(_: Op, term: Term, *windows: Tree) -> Array:
                terms = term(parts, *windows)
                return jnp.broadcast_to(terms, jnp.broadcast_shapes(terms.shape, *ids))

            return self._finished(self.statistic.summary(reduce, *parameters), parameters)

        spans = spans_of(stage)
        ids = [output_shape(x.shape, spans) for x in jax.tree.leaves(stage)]
        like = jax.tree.map(
            lambda x: ShapeDtypeStruct(output_shape(x.shape, spans), x.dtype), operands
        )
        found = jax.eval_shape(one_term, *like)
        return jax.tree.map(lambda x: ShapeDtypeStruct(x.shape, x.dtype), found)

    def run(self, backend: Backend, operands: Operands, stage: Grouping) -> Tree:
        parts, parameters = operands
        declared = self.results(operands, stage)

        def in_full(found: Tree) -> Tree:
            return jax.tree.map(lambda x, like: jnp.broadcast_to(x, like.shape), found, declared)

        def careful() -> Tree:
            found = backend.terms(stage, self.statistic.neutral).summarize(
                parts,
                lambda reduce: self.statistic.summary(reduce, *parameters),
                lambda summary: self._finished(summary, parameters),
            )
            return in_full(found)

        if (shortcut := self.statistic.shortcut(parts, *parameters)) is None:
            return careful()

        def formula(reduce: Reduce) -> tuple[Tree, Array]:
            summary, right = shortcut.formula(reduce)
            return in_full(self._finished(summary, parameters)), right

        return backend.attempt(shortcut._replace(formula=formula), parts, stage, careful)

    def inline(self, operands: Operands, stage: Grouping) -> Tree:
        """Each reduction is a kernel of its own, which can be differentiated."""
        parts, parameters = operands
        reduce = partial(reduce_terms, parts, stage, self.statistic.neutral)
        return self._finished(self.statistic.summary(reduce, *parameters), parameters)

    def jvp(self, operands: Operands, tangents: Operands, stage: Grouping) -> tuple[Tree, Tree]:
        return partial_jvp(partial(self.inline, stage=stage), operands, tangents)

    def _finished(self, summary: Summary, parameters: Sequence[Array]) -> Tree:
        return self.statistic.value(summary, *parameters) if self.finish else summary
