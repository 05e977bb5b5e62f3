"""What a kernel is being compiled for."""

from dataclasses import dataclass
from functools import partial

import jax
from jax import Array, lax


@dataclass(frozen=True)
class Target:
    """
    Attributes:
        cpu: XLA:CPU will compile the form.
        split: The compiler may shard the arrays. Forms must then keep the axes as they are and
            use only slices, pads and windows on them, which partition into halo exchanges.
    """

    cpu: bool
    split: bool

    @property
    def tuned(self) -> bool:
        return self.cpu and not self.split

    def seal(self, x: Array) -> Array:
        """Makes XLA:CPU compute `x` in one loop of its own.

        Otherwise it fuses part of a stage into the next, and stores or recomputes every tap.
        """
        if not self.cpu:
            return x
        if jax.__version_info__ >= (0, 12):
            return lax.optimization_barrier(x)
        # Older versions drop barriers before fusing. A loop that never runs holds, and is in place.
        start = (lax.optimization_barrier(False), x)
        hold = partial(jax.tree.map, lax.optimization_barrier)
        return lax.while_loop(lambda carry: carry[0], hold, start)[1]
