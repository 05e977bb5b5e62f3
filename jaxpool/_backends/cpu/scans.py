"""Running sums and extremes, a cell at a time.

XLA:CPU compiles a loop whose body touches only a few bytes into one kernel, which takes about a
nanosecond a cell. A parallel scan takes a dozen kernels, and three times as long.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._backends.arithmetic import COMBINE, Op, identity

_read = partial(lax.dynamic_index_in_dim, axis=0, keepdims=False, allow_negative_indices=False)
_write = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


def running(x: Array, dim: int, op: Op, reverse: bool) -> Array:
    rows, size = jnp.moveaxis(x, dim, -1), x.shape[dim]

    def along_row(row: Array, cells: Array) -> Array:
        def visit(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            cell = row * size + (size - 1 - step if reverse else step)
            total = COMBINE[op](state[0], _read(state[1], cell))
            return total, _write(state[1], total, cell)

        start = jnp.full_like(cells, identity(op, x.dtype), shape=())
        return lax.fori_loop(np.int32(0), np.int32(size), visit, (start, cells))[1]

    cells = lax.fori_loop(np.int32(0), np.int32(x.size // size), along_row, rows.ravel())
    return jnp.moveaxis(cells.reshape(rows.shape), -1, dim)
