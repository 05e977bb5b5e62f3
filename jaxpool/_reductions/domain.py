"""Which cells each result reduces, and how much each weighs. Every reduction is given a domain."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxpool._backends.arithmetic import Op, accumulator, identity, scaled
from jaxpool._backends.staging import in_stages
from jaxpool._backends.taps import cell_counts
from jaxpool._backends.terms import Grouping, spans_of
from jaxpool._geometry.spans import Adaptive, Binned, PooledAxis, Runs, Segments, Sliding, Span
from jaxpool._reductions.dtypes import as_fill
from jaxpool._reductions.extremes.groups import GroupExtremes, GroupWinners
from jaxpool._reductions.extremes.kernels import Extremes, window_argmax
from jaxpool._reductions.sums.kernels import Sums, with_gradient_of_means
from jaxpool._reductions.terms import reduce_terms


@dataclass(frozen=True, kw_only=True)
class Domain(ABC):
    """The arrays here have the input's rank, and its full length on each pooled axis.

    Attributes:
        ndim: The rank of the input.
        mask: The caller's mask.
        real: False for the positions that hold no cell of their example.
        sizes: The real cells of each window, without and with its declared padding, where those
            depend on the example.
        gathered: Whether a gather lays out each example's cells. XLA:CPU vectorizes a loop that
            holds one only if it does little else.
        weights: A weight per cell, which is 0 wherever a cell is not kept.
        min_count, fill_value: A window that keeps fewer cells gives this.
    """

    ndim: int
    mask: Array | None = None
    real: Array | None = None
    sizes: tuple[Array, Array] | None = None
    gathered: bool = False
    weights: Array | None = None
    min_count: int = 1
    fill_value: complex | None = None

    @property
    @abstractmethod
    def grouping(self) -> Grouping: ...

    @abstractmethod
    def sums(self, x: Array, dtype: DTypeLike, scale: Array | None = None) -> Array:
        """The sum of each window times `scale`, which gets no gradient. `x` must be masked."""

    def means(self, x: Array, dtype: DTypeLike, scale: Array) -> Array:
        """`sums`, for a `scale` that is one over each window's count."""
        return self.sums(x, dtype, scale)

    @abstractmethod
    def extremes(self, x: Array, op: Op) -> Array:
        """The max or min of the kept cells of each window."""

    @abstractmethod
    def argmax(self, x: Array) -> tuple[Array, Array]:
        """The max, and its flat index over the pooled axes or -1."""

    @abstractmethod
    def unmasked_counts(self, dtype: DTypeLike, with_padding: bool) -> Array: ...

    @property
    def axes(self) -> Sequence[PooledAxis]:
        return spans_of(self.grouping)

    @property
    def keep(self) -> Array | None:
        """False for the cells in a window that do not count. None if all do."""
        if self.mask is None or self.real is None:
            return self.real if self.mask is None else self.mask
        return self.mask & self.real

    def masked(self, x: Array, op: Op = "add") -> Array:
        """`x`, with the identity of `op` in the cells that do not count."""
        return x if (keep := self.keep) is None else jnp.where(keep, x, identity(op, x.dtype))

    def counts(self, dtype: DTypeLike, with_padding: bool = False) -> Array:
        """How many cells each window keeps, as an array that broadcasts."""
        if self.mask is None:
            return self.unmasked_counts(dtype, with_padding)
        counts = self.sums(self.masked(self.mask), dtype)
        if with_padding:
            counts += self.unmasked_counts(dtype, True) - self.unmasked_counts(dtype, False)
        return counts

    def zero_where_masked_out(self, result: Array) -> Array:
        """Under a mask or segments, a window that keeps no cell gives 0."""
        if self.mask is None and not isinstance(self.grouping, Segments):
            return result
        return jnp.where(self.counts(np.float32) > 0, result, jnp.zeros((), result.dtype))

    def require_known_sizes(self) -> None:
        if symbolic := [axis for axis in self.axes if axis.symbolic]:
            raise ValueError(
                f"Pooled axis {symbolic[0].dim} of `inputs` has the symbolic length "
                f"{symbolic[0].size}, which an order statistic does not take."
            )

    def fill(self, dtype: np.dtype) -> np.ndarray:
        return as_fill(self.fill_value or 0, dtype)


@dataclass(frozen=True)
class WindowDomain[Axis: PooledAxis](Domain):
    """Windows, bins or whole axes, by ascending axis."""

    spans: tuple[Axis, ...]

    @property
    def grouping(self) -> tuple[Sliding, ...]:
        return tuple(span for span in self.spans if isinstance(span, Sliding))

    @property
    def axes(self) -> Sequence[PooledAxis]:
        return self.spans

    @property
    def _windows(self) -> tuple[Span, ...]:
        return tuple(span for span in self.spans if isinstance(span, Sliding | Adaptive | Binned))

    def sums(self, x: Array, dtype: DTypeLike, scale: Array | None = None) -> Array:
        return Sums(np.dtype(dtype))(x, self._windows, scale)

    def means(self, x: Array, dtype: DTypeLike, scale: Array) -> Array:
        if self.gathered:
            means = scaled(self.sums(x, accumulator(dtype)), scale).astype(dtype)
        else:
            means = self.sums(x, dtype, scale)
        return with_gradient_of_means(means, x, self._windows, scale)

    def extremes(self, x: Array, op: Op) -> Array:
        return Extremes(op)(self.masked(x, op), self._windows, self.keep)

    def argmax(self, x: Array) -> tuple[Array, Array]:
        return window_argmax(self.masked(x, "max"), self._windows, self.keep)

    def unmasked_counts(self, dtype: DTypeLike, with_padding: bool) -> Array:
        if self.sizes is not None:
            return self.sizes[with_padding].astype(dtype)
        return cell_counts(self._windows, self.ndim, dtype, with_padding)


@dataclass(frozen=True)
class GroupDomain(Domain):
    """Segments, or windows that stay inside a run. The ids too leave out the masked cells.

    The id of a run is the number of its first cell, counted from 1.
    """

    groups: Segments | Runs

    @property
    def grouping(self) -> Segments | Runs:
        return self.groups

    def sums(self, x: Array, dtype: DTypeLike, scale: Array | None = None) -> Array:
        def add(x: Array, stage: Grouping) -> Array:
            return reduce_terms(x, stage, 0, "add", jnp.asarray)

        x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, self.groups.ids.shape))
        total = in_stages(add, x.astype(accumulator(dtype)), self.groups, 0)
        return scaled(total, scale).astype(dtype)

    def extremes(self, x: Array, op: Op) -> Array:
        return in_stages(GroupExtremes(op), x, self.groups, identity(op, x.dtype).item())

    def argmax(self, x: Array) -> tuple[Array, Array]:
        return GroupWinners("max")(x, self.groups)

    def unmasked_counts(self, dtype: DTypeLike, with_padding: bool) -> Array:
        if self.sizes is not None:
            return self.sizes[with_padding].astype(dtype)
        return self.sums(jnp.ones_like(self.groups.ids), np.int32).astype(dtype)
