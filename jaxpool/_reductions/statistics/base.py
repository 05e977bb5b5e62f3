"""What a statistic must say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpool._backends.staging import Purpose
from jaxpool._backends.terms import Reduce, Shortcut


class Summary(NamedTuple):
    """All that a statistic keeps of some cells. A single cell is `((x,), (weight,))`.

    Attributes:
        origin: The centre or scale that the sums are relative to. It cancels in the value, so it
            has no derivative.
        sums: The first says how much the cells weigh. A cell of weight 1 may have none.
    """

    origin: tuple[Array, ...]
    sums: tuple[Array, ...]

    def if_it_counts(self, x: Array, otherwise: float = 0) -> Array:
        return jnp.where(self.sums[0] == 0, otherwise, x) if self.sums else x

    def guarded(self, factor: Array) -> Array:
        """Whatever a part without weight holds, it must add nothing."""
        return jnp.where(jnp.isfinite(factor), factor, self.if_it_counts(factor))

    def weighted(self, term: Array) -> Array:
        return self.guarded(term) * self.sums[0] if self.sums else term


@dataclass(frozen=True)
class Statistic(ABC):
    """A part is a cell, or the summary of an earlier stage. `parameters` belong to the windows."""

    # What a missing cell holds.
    neutral: ClassVar[float] = 0
    # Whether a missing cell adds nothing even at weight 1.
    ignores_neutral: ClassVar[bool] = True
    # How many terms `slopes` gives.
    orders: ClassVar[int] = 1
    purpose: ClassVar[Purpose] = "sum"

    def cells(self, x: Array, weights: Array | None) -> Summary:
        return Summary((x,), () if weights is None else (weights.astype(x.dtype),))

    @abstractmethod
    def summary(self, reduce: Reduce, *parameters: Array) -> Summary:
        """Merges the parts of each window."""

    def shortcut(self, cells: Summary, *parameters: Array) -> Shortcut | None:
        """The summary of these cells by the textbook formula, for a back end that gains by it."""
        return None

    @abstractmethod
    def value(self, window: Summary, *parameters: Array) -> Array: ...

    @abstractmethod
    def slopes(
        self, part: Summary, tangents: Sequence[Array], window: Summary, *parameters: Array
    ) -> Sequence[Array]:
        """The terms of the sums that `tangent` is given, from the same sums of a part.

        A cell has only its weighted tangent. No derivative runs through a scale or a guard.
        """

    @abstractmethod
    def tangent(self, window: Summary, sums: Sequence[Array], *parameters: Array) -> Array: ...
