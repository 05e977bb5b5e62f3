"""Selection networks: order statistics of a few arrays, from elementwise `min` and `max` alone."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._reductions.order.base import Search, every_rank
from jaxpool._reductions.order.ranks import PerWindow, Position

# After it, the first of these two wires holds the lesser value.
type Comparator = tuple[int, int]


@dataclass(frozen=True)
class Network(Search):
    """For windows of few taps, which are searched in one pass."""

    taps: Sequence[Array]

    def keys_at(self, positions: Sequence[Position]) -> list[Array]:
        ranks = every_rank(positions)
        if isinstance(ranks[0], Array):
            least, ordered = select(self.taps, range(max(p.latest for p in positions) + 1))
            keys = [_at(ordered[: p.latest + 1], rank) for p in positions for rank in p.ranks]
        else:
            distinct = sorted(set(map(int, ranks)))
            least, ordered = select(self.taps, distinct)
            keys = [ordered[distinct.index(int(rank))] for rank in ranks]
        return self.with_nan(keys, least)

    def numbers_of(self, keys: Sequence[Array], ranks: Sequence[Array]) -> list[Array]:
        def tap_of(key: Array, rank: Array) -> Array:
            ties_before = rank - reduce(lax.add, ((t < key).astype(np.int32) for t in self.taps))
            ties = itertools.accumulate((tap == key).astype(np.int32) for tap in self.taps)
            return reduce(lax.add, ((n <= ties_before).astype(np.int32) for n in ties))

        return [tap.astype(np.int8) for tap in map(tap_of, keys, ranks, strict=True)]


def _at(ordered: Sequence[Array], rank: PerWindow) -> Array:
    chosen, narrow = ordered[0], rank.astype(ordered[0].dtype)
    for number, key in enumerate(ordered[1:], 1):
        chosen = jnp.where(narrow == number, key, chosen)
    return chosen


class _Step(NamedTuple):
    """Half of a comparator, or all: only the results that are read later."""

    low: int
    high: int
    needs_min: bool
    needs_max: bool


class _Wiring(NamedTuple):
    steps: list[_Step]
    outputs: list[int]

    @property
    def cost(self) -> int:
        return sum(step.needs_min + step.needs_max for step in self.steps)


def select(values: Sequence[Array], ranks: Sequence[int]) -> tuple[Array, list[Array]]:
    """The least value, and those that sorting would give these ranks, which ascend."""
    wires, network = list(values), _cheapest(len(values), tuple(ranks))
    for low, high, needs_min, needs_max in network.steps:
        pair = wires[low], wires[high]
        if needs_min:
            wires[low] = lax.min(*pair)
        if needs_max:
            wires[high] = lax.max(*pair)
    return wires[0], [wires[wire] for wire in network.outputs]


@cache
def _cheapest(count: int, ranks: tuple[int, ...]) -> _Wiring:
    grids = (
        _on_grid(rows, count // rows, ranks) for rows in range(1, count + 1) if not count % rows
    )
    return min(grids, key=lambda network: network.cost)


def _on_grid(rows: int, columns: int, ranks: Sequence[int]) -> _Wiring:
    """Sorts the columns of a grid of wires, then its rows, then the wires that are still in doubt.

    After the first two, a wire is at least those above and left of it, and at most those below and
    right of it. That rules many out: the median of 3x3 is one of three. One row is a plain sort.
    """
    count, comparators = rows * columns, list[Comparator]()
    for column in range(columns):
        comparators += _sort(range(column, count, columns))
    for row in range(rows):
        comparators += _sort(range(row * columns, (row + 1) * columns))
    too_low, doubtful = 0, []
    for wire in range(count):
        row, column = divmod(wire, columns)
        earliest, latest = (row + 1) * (column + 1) - 1, count - (rows - row) * (columns - column)
        if latest < ranks[0]:
            too_low += 1
        elif earliest <= ranks[-1]:
            doubtful.append(wire)
    if min(rows, columns) > 1:
        comparators += _sort(doubtful)
    outputs = [doubtful[rank - too_low] for rank in ranks]
    return _Wiring(_pruned(comparators, [0, *outputs]), outputs)


def _sort(wires: Sequence[int]) -> Iterator[Comparator]:
    """Batcher's merge exchange, which sorts any number of wires."""
    count = len(wires)
    powers = [1 << bit for bit in reversed(range((count - 1).bit_length()))]
    for bit in powers:
        yield from ((wires[i], wires[i + bit]) for i in range(count - bit) if not i & bit)
        for gap in (power - bit for power in powers if power > bit):
            yield from ((wires[i], wires[i + gap]) for i in range(count - gap) if i & bit)


def _pruned(comparators: Sequence[Comparator], outputs: Sequence[int]) -> list[_Step]:
    """Only the steps that these output wires depend on."""
    needed, steps = set(outputs), []
    for low, high in reversed(comparators):
        if low in needed or high in needed:
            steps.append(_Step(low, high, low in needed, high in needed))
            needed |= {low, high}
    return steps[::-1]
