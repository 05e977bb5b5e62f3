"""The dtype of each result."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool._ops.dispatch import as_array


def _result_of(reduction: Callable[[Array], Array], dtype: Any) -> np.dtype:
    with jax.numpy_dtype_promotion("standard"):
        return jax.eval_shape(reduction, np.zeros(1, dtype)).dtype


def sum_dtype(dtype: Any) -> np.dtype:
    return _result_of(jnp.sum, dtype)


def mean_dtype(dtype: Any) -> np.dtype:
    return _result_of(jnp.mean, dtype)


def require_real(x: Array) -> None:
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        raise TypeError(
            f"`inputs` has dtype {x.dtype}, which has no order. Only sums and "
            "averages take complex values; pool `abs(inputs)` or the real part."
        )


def comparable(x: Array) -> Array:
    """`x` exactly, in a dtype that has infinities if it is a float: 8-bit floats may lack them."""
    require_real(x)
    small = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 2
    return x.astype(jnp.float32) if small else x


def float_name(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
    if name not in ("bfloat16", "float16", "float32", "float64"):
        raise ValueError(f"`dtype`={dtype!r} is not a float type of 16, 32 or 64 bits.")
    return name


def cast_floats(inputs: ArrayLike, dtype: Any) -> Array:
    x = as_array(inputs)
    if dtype is None or not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(f"`dtype`={dtype!r} needs JAX's `jax_enable_x64` option.")
    return x.astype(dtype)
