"""What is asked of every way to search windows for the cell of a given rank."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxpool._reductions.order.keys import least_key
from jaxpool._reductions.order.ranks import PerWindow, Position


@dataclass(frozen=True, kw_only=True)
class Search(ABC):
    """Results are flat lists, with an array for each rank of each position.

    Attributes:
        floats: Whether the least key stands for NaN. A window that holds one has it at every rank.
    """

    floats: bool

    @abstractmethod
    def keys_at(self, positions: Sequence[Position]) -> list[Array]: ...

    @abstractmethod
    def numbers_of(self, keys: Sequence[Array], ranks: Sequence[Array]) -> list[Array]:
        """The cell that a stable sort puts at each rank, whose key is known. It is given by the
        row-major number of its tap, or among segments by its index."""

    def cells_at(self, positions: Sequence[Position]) -> tuple[list[Array], list[Array]]:
        """`keys_at`, and the numbers of those floats. Of several NaN, the first is taken."""
        keys = self.keys_at(positions)
        pairs = zip(keys, every_rank(positions), strict=True)
        ranks = [jnp.where(key == least_key(key.dtype), 0, rank) for key, rank in pairs]
        return keys, self.numbers_of(keys, ranks)

    def with_nan(self, keys: Sequence[Array], least: Array) -> list[Array]:
        is_nan = least == least_key(least.dtype)
        return [jnp.where(is_nan, least, key) if self.floats else key for key in keys]


def every_rank(positions: Sequence[Position]) -> list[PerWindow]:
    return [rank for position in positions for rank in position.ranks]
