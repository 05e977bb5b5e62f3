"""The three reductions, and exact integer forms of max, min and "is the winner" for floats.

XLA:CPU spends six instructions on a NaN-aware float max, and its vectorized `reduce` drops NaN on
jaxlib 0.10. Integers have neither problem, and half precision stays 16 bits wide.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Op: TypeAlias = Literal["max", "min", "add"]
Elementwise: TypeAlias = Callable[[Array], Array]

COMBINE: dict[Op, Callable[[Array, Array], Array]] = {
    "max": lax.max,
    "min": lax.min,
    "add": lax.add,
}


def is_float(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def accumulator(dtype: Any) -> np.dtype:
    return np.dtype("float32" if is_float(dtype) and np.dtype(dtype).itemsize < 4 else dtype)


def identity(op: Op, dtype: Any) -> np.ndarray:
    if op == "add":
        return np.zeros((), dtype)
    if is_float(dtype):
        return np.array(-np.inf if op == "max" else np.inf, dtype)
    if dtype == np.bool_:
        return np.array(op == "min")
    return np.array(jnp.iinfo(dtype).min if op == "max" else jnp.iinfo(dtype).max, dtype)


def _bits_dtype(dtype: Any) -> np.dtype:
    return np.dtype(f"int{8 * np.dtype(dtype).itemsize}" if is_float(dtype) else dtype)


def as_bits(x: Any) -> Any:
    return x.view(_bits_dtype(x.dtype))


def _flip_negatives(bits: Array) -> Array:
    return bits ^ ((bits >> (8 * bits.dtype.itemsize - 1)) & jnp.iinfo(bits.dtype).max)


def order_keys(op: Op, dtype: Any) -> tuple[Elementwise, Elementwise, np.ndarray]:
    """Maps to and from integers that sort like the floats, and the key of the identity.

    The shift wraps the NaNs at the losing end round to the winning one.
    """
    if not is_float(dtype):
        return jnp.asarray, jnp.asarray, identity(op, dtype)
    shift = (2 ** int(jnp.finfo(dtype).nmant) - 1) * (-1 if op == "max" else 1)
    return (
        lambda x: _flip_negatives(as_bits(x)) + shift,
        lambda keys: lax.bitcast_convert_type(_flip_negatives(keys - shift), dtype),
        identity(op, _bits_dtype(dtype)),
    )


def ties_with(best: Array) -> Elementwise:
    """Tests whether a value equals `best`, counting NaN as equal to NaN."""
    return lambda x: (x == best) | (x != x)


def bits_tie_with(best: Array) -> Elementwise:
    """`ties_with` on the bits of a value, as one comparison that uses them once.

    XLA:CPU stores a padded tap that is used twice instead of fusing it.
    """
    if not is_float(best.dtype):
        return lambda x: x == best
    bits = as_bits(best)
    top = np.array(jnp.iinfo(bits.dtype).max, bits.dtype)
    infinity = np.array(np.inf, best.dtype).view(bits.dtype)
    nan, zero = (bits & top) > infinity, (bits & top) == 0
    relevant = jnp.where(nan | zero, top, ~np.zeros_like(top))
    # Equal bits turn into the greatest integer; magnitudes above infinity are the NaNs.
    flip = jnp.where(nan, 0, (bits & relevant) ^ top)
    below = jnp.where(nan, infinity, top - 1)
    return lambda x: ((x & relevant) ^ flip) > below
