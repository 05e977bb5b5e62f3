"""Integers that sort as the cells do, with room at the ends for NaN and for missing cells.

A float's key is its magnitude's bits, with its sign. So -0.0 ties with 0.0, every NaN can take the
least key, and a missing cell the greatest. An integer is its own key. Its greatest value then ties
with a missing cell, which changes no order statistic of the others.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._backends.arithmetic import identity, is_float

# The first tap of each window that counts, and the one after the last.
type Bounds = tuple[Array | int, Array | int]


def least_key(dtype: DTypeLike) -> np.ndarray:
    return identity("max", dtype)


def greatest_key(dtype: DTypeLike) -> np.ndarray:
    return identity("min", dtype)


def to_keys(x: Array, keep: Array | None = None) -> Array:
    if is_float(x.dtype):
        bits = lax.bitcast_convert_type(x, np.dtype(f"int{8 * x.dtype.itemsize}"))
        magnitude = bits & greatest_key(bits.dtype)
        is_nan = magnitude > np.array(np.inf, x.dtype).view(bits.dtype)
        # In scalar code, a select would branch on the sign.
        sign = bits >> (8 * x.dtype.itemsize - 1)
        keys = jnp.where(is_nan, least_key(bits.dtype), (magnitude ^ sign) - sign)
    else:
        keys = x.astype(np.int8) if x.dtype == np.bool_ or jnp.iinfo(x.dtype).bits < 8 else x
    return keys if keep is None else jnp.where(keep, keys, greatest_key(keys.dtype))


def from_keys(keys: Array, dtype: DTypeLike) -> Array:
    if not is_float(dtype):
        return keys.astype(dtype)
    least = least_key(keys.dtype)
    bits = jnp.where(keys == least, np.array(np.nan, dtype).view(keys.dtype), jnp.abs(keys))
    return lax.bitcast_convert_type(bits | (keys & least), dtype)


def within(bounds: Bounds | None, key: Array, tap: Array | int) -> Array:
    """The key of a tap, which is a missing cell unless it is in the range."""
    if bounds is None:
        return key
    return jnp.where((bounds[0] <= tap) & (tap < bounds[1]), key, greatest_key(key.dtype))
