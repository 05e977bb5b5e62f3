"""The three reductions, their identities, and the dtype in which sums are kept."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._geometry.arguments import Shape

type Op = Literal["max", "min", "add"]
type Elementwise = Callable[[Array], Array]

COMBINE: dict[Op, Callable[[Array, Array], Array]] = {
    "max": lax.max,
    "min": lax.min,
    "add": lax.add,
}


def is_float(dtype: DTypeLike) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def accumulator(dtype: DTypeLike) -> np.dtype:
    return np.dtype("float32" if is_float(dtype) and np.dtype(dtype).itemsize < 4 else dtype)


def scaled(x: Array, scale: Array | None) -> Array:
    return x if scale is None else x.astype(accumulator(x.dtype)) * scale


def transpose_of(linear: Elementwise, cotangent: Array, shape: Shape) -> Array:
    """The transpose of a linear function of arrays of this `shape`, summed in the accumulator."""
    wide = cotangent.astype(accumulator(cotangent.dtype))
    (cells,) = jax.linear_transpose(linear, jnp.zeros_like(wide, shape=shape))(wide)
    return cells.astype(cotangent.dtype)


def identity(op: Op, dtype: DTypeLike) -> np.ndarray:
    if op == "add":
        return np.zeros((), dtype)
    if jnp.issubdtype(dtype, jnp.inexact):
        return np.array(-np.inf if op == "max" else np.inf, dtype)
    if dtype == np.bool_:
        return np.array(op == "min")
    return np.array(jnp.iinfo(dtype).min if op == "max" else jnp.iinfo(dtype).max, dtype)


def ties(x: Array, best: Array) -> Array:
    """Whether a cell equals the max or min of its window. A window's NaN is always that."""
    return (x == best) | (x != x) if is_float(x.dtype) else x == best
