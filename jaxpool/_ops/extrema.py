"""Max and min, with and without indices, over any regions."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxpool._geometry.regions import check_indexable
from jaxpool._geometry.spans import Span
from jaxpool._kernels.extremes import find_winners, window_extremes, winning_cells
from jaxpool._kernels.reductions import Op, identity
from jaxpool._ops.dtypes import comparable


def masked(x: Array, keep: Array | None, op: Op = "add") -> Array:
    return x if keep is None else jnp.where(keep, x, identity(op, x.dtype))


def keeps_any(keep: Array | None, spans: Sequence[Span]) -> Array | None:
    return None if keep is None else window_extremes(keep, spans, "max")


def extreme(x: Array, keep: Array | None, spans: Sequence[Span], op: Op) -> Array:
    best = window_extremes(masked(comparable(x), keep, op), spans, op, keep)
    return masked(best, keeps_any(keep, spans)).astype(x.dtype)


def max_with_indices(x: Array, keep: Array | None, spans: Sequence[Span]) -> tuple[Array, Array]:
    check_indexable(tuple(span.size for span in spans))
    best, winners = find_winners(masked(comparable(x), keep, "max"), spans, "max", keep)
    return masked(best, keeps_any(keep, spans)).astype(x.dtype), winning_cells(winners)
