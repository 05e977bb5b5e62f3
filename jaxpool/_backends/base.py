"""What every back end can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jax import Array, lax
from jax.typing import DTypeLike

from jaxpool._backends.arithmetic import Op
from jaxpool._backends.terms import Grouping, Shortcut, Terms
from jaxpool._backends.trees import Tree
from jaxpool._backends.winners import Winners
from jaxpool._geometry.arguments import Shape
from jaxpool._geometry.spans import PooledAxis, Span


@dataclass(frozen=True)
class Backend(ABC):
    """One way to compute the kernels. Results keep the rank of the input.

    Attributes:
        sharded: The compiler may split the arrays over devices. Axes must then stay as they are,
            and pooled ones be read by slices, pads and windows, which become halo exchanges.
        bitcasts_64_bits: Whether the device can read a float64 as an int64.
    """

    sharded: bool
    bitcasts_64_bits: bool = True

    @property
    def rearranges(self) -> bool:
        """Whether it pays to gather cells and to reshape pooled axes."""
        return not self.sharded

    @property
    def branches_cheaply(self) -> bool:
        """Whether a step may depend on the data. On an accelerator, the host would wait for it."""
        return False

    def gathers_rows(self, shape: Shape, dim: int) -> bool:
        """Whether a gather along `dim` is so cheap that it can run in the loop of a pool."""
        return self.rearranges

    @abstractmethod
    def extremes(self, x: Array, spans: Sequence[Span], op: Op) -> Array:
        """The max or min of each window."""

    @abstractmethod
    def winners(
        self, x: Array, spans: Sequence[Span], op: Op, keep: Array | None
    ) -> tuple[Array, Sequence[Array]]:
        """`extremes`, and `Winners.taps`, which may be left empty if `pick` does not read them."""

    @abstractmethod
    def pick(self, x: Array, winners: Winners) -> Array:
        """The value of `x` at each window's winner, and 0 where there is none."""

    @abstractmethod
    def pick_transpose(self, cotangent: Array, winners: Winners) -> Array:
        """The transpose of `pick`."""

    @abstractmethod
    def indices(self, winners: Winners) -> Array:
        """Each winner's flat, row-major index over the pooled axes, and -1 where there is none."""

    @abstractmethod
    def sums(self, x: Array, spans: Sequence[Span], dtype: DTypeLike, scale: Array | None) -> Array:
        """The sum of each window times `scale`, as `dtype`."""

    @abstractmethod
    def sums_transpose(
        self, cotangent: Array, spans: Sequence[Span], shape: Shape, scale: Array | None
    ) -> Array:
        """The transpose of `sums`, for an input of this shape."""

    @abstractmethod
    def running(self, x: Array, dim: int, op: Op, reverse: bool = False) -> Array:
        """Reduces the integers up to each cell of an axis, or in `reverse` from there on."""

    @abstractmethod
    def reduce_taps[Arrays](
        self, function: Callable[..., Arrays], x: Array, spans: Sequence[Span], *windows: Array
    ) -> Arrays:
        """`function(taps, *windows)` for windows of few taps, in row-major order. Padding is 0."""

    @abstractmethod
    def terms(self, grouping: Grouping, neutral: float) -> Terms:
        """The passes for any term. Sliding windows must be one stage of a plan."""

    @abstractmethod
    def place(self, x: Array, indices: Array, spans: Sequence[PooledAxis]) -> Array:
        """Each value at its flat index over the spans' outputs. The last of equal indices wins."""

    @abstractmethod
    def place_transpose(
        self, cotangent: Array, indices: Array, spans: Sequence[PooledAxis]
    ) -> Array:
        """The transpose of `place`."""

    def fold_boxes[Carry, Boxes](
        self, step: Callable[[Carry, Boxes], Carry], start: Carry, boxes: Boxes
    ) -> Carry:
        """Adds up a `step` over a tree with a row per box. It may get a few rows at a time."""
        return step(start, boxes)

    def attempt(
        self, shortcut: Shortcut, cells: Tree, grouping: Grouping, careful: Callable[[], Tree]
    ) -> Tree:
        """What `careful` gives, by the shortcut where that is faster."""
        return careful()

    def materialize(self, x: Array) -> Array:
        """Marks the end of a pass over memory, for compilers that would fuse too far."""
        return x

    def store(self, *arrays: Array) -> Sequence[Array]:
        """Computes arrays of one shape in a single pass. One alone may fuse into its user."""
        return lax.optimization_barrier(arrays) if len(arrays) > 1 else arrays
