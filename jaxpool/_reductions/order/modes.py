"""The most frequent value of each window: the longest run of equal keys, once they are sorted.

Missing cells sort last, so they are told from a label with the same key by the count of kept ones.
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxpool._backends.base import Backend
from jaxpool._backends.kernel import Kernel
from jaxpool._reductions.domain import Domain
from jaxpool._reductions.dtypes import comparable
from jaxpool._reductions.order.base import Search
from jaxpool._reductions.order.counting import Counter, RowCounter, SegmentCounter
from jaxpool._reductions.order.keys import from_keys, greatest_key
from jaxpool._reductions.order.networks import Network, select
from jaxpool._reductions.order.searches import Selection, answer, selection_of

# Counting this many labels of a row takes about half the time to sort it.
_MOST_COUNTED_LABELS = 48
# So many are counted before their pace is judged.
_FIRST_LABELS = 2


def most_frequent(x: Array, domain: Domain) -> Array:
    return _Mode()(lax.stop_gradient(comparable(x)), selection_of(domain)).astype(x.dtype)


@dataclass(frozen=True)
class _Mode(Kernel):
    def results(self, x: Array, selection: Selection) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(selection.output_shape(x), x.dtype)

    def run(self, backend: Backend, x: Array, selection: Selection) -> Array:
        def value(search: Search, counts: Array | None) -> list[Array]:
            kept = jnp.int32(selection.volume) if counts is None else counts
            if isinstance(search, Network):
                best, least = _of_taps(search, kept)
            else:
                assert isinstance(search, Counter)
                best, least = _of_many(search, kept), search.least()
            found = from_keys(search.with_nan([best], least)[0], x.dtype)
            return [jnp.where(kept > 0, found, jnp.zeros_like(found))]

        # Keys are compared with each other, so XLA must not compute `x` twice.
        return answer(value, backend, lax.optimization_barrier(x), selection)[0]


def _of_taps(network: Network, kept: Array) -> tuple[Array, Array]:
    """The mode, and the least key."""
    least, keys = select(network.taps, range(len(network.taps)))
    best, longest, length = least, jnp.zeros_like(least), jnp.zeros_like(least)
    for rank in range(1, len(keys)):
        length = jnp.where((keys[rank] == keys[rank - 1]) & (rank < kept), length + 1, 0)
        best, longest = jnp.where(length > longest, keys[rank], best), jnp.maximum(length, longest)
    return best, least


def _of_many(counter: Counter, kept: Array) -> Array:
    if isinstance(counter, RowCounter):
        if not counter.backend.branches_cheaply:
            return _of_sorted_rows(counter, kept)
        best, undecided = _label_by_label(counter, kept, gives_up=True)
        return lax.cond(undecided, lambda: _of_sorted_rows(counter, kept), lambda: best)
    if isinstance(counter, SegmentCounter):
        dim, ids = counter.segments.dim, jnp.broadcast_to(counter.segments.ids, counter.keys.shape)
        ids, keys = lax.sort((ids, counter.keys), dim, is_stable=False, num_keys=2)
        changes = (keys != jnp.roll(keys, 1, dim)) | (ids != jnp.roll(ids, 1, dim))
        terms = counter.backend.terms(replace(counter.segments, ids=ids), 0)
        lengths, greatest = _run_lengths(changes, dim), greatest_key(keys.dtype)
        longest = terms.reduce(lengths, "max", jnp.asarray)
        return terms.reduce(
            (lengths, keys), "min", lambda c, n: jnp.where(c[0] == n, c[1], greatest), longest
        )
    return _label_by_label(counter, kept, gives_up=False)[0]


def _of_sorted_rows(counter: RowCounter, kept: Array) -> Array:
    dim = len(counter.shape)
    keys = lax.sort(counter.keys, dim, is_stable=False)
    cells = lax.broadcasted_iota(np.int32, keys.shape, dim)
    real = cells < jnp.broadcast_to(kept, counter.shape)[..., None]
    ends = jnp.where(real, _run_lengths(keys != jnp.roll(keys, 1, dim), dim), 0).argmax(dim)
    return jnp.take_along_axis(keys, ends[..., None], dim, mode="clip").squeeze(dim)


def _run_lengths(changes: Array, dim: int) -> Array:
    """How many cells of its own run precede each cell."""
    cells = lax.broadcasted_iota(np.int32, changes.shape, dim)
    return cells - lax.cummax(jnp.where(changes, cells, 0), dim)


def _label_by_label(counter: Counter, kept: Array, gives_up: bool) -> tuple[Array, Array]:
    """Counts labels upwards while another could win, and says whether one still could."""
    type State = tuple[Array, Array, Array, Array, Array]

    def undecided(state: State) -> Array:
        _, _, counted, _, most = state
        return jnp.any(kept - counted > most)

    def undecided_and_on_pace(state: State) -> Array:
        tried, _, counted, _, _ = state
        done = jnp.mean(jnp.where(kept > 0, counted / kept.clip(1), 1))
        on_pace = tried <= _FIRST_LABELS + (done * _MOST_COUNTED_LABELS).astype(np.int32)
        return undecided(state) & on_pace

    def count_label(state: State) -> State:
        tried, label, counted, best, most = state
        count = jnp.minimum(counter.count_up_to([label])[0], kept) - counted
        best, most = jnp.where(count > most, label, best), jnp.maximum(count, most)
        return tried + 1, counter.next_above([label])[0], counted + count, best, most

    least = counter.least()
    zeros = jnp.zeros_like(least, np.int32)
    start = jnp.int32(0), least, zeros, least, zeros
    end = lax.while_loop(undecided_and_on_pace if gives_up else undecided, count_label, start)
    return end[3], undecided(end)
