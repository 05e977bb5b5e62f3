"""Ragged and packed batches: segments beside `jax.ops`, and what each option adds to a window."""

from functools import partial

import jax
import numpy as np

import jaxpool
from cases import normal
from timing import OURS, SETTINGS, dimensions, floor, on_jax, pair, print_table, race, with_backward

# The input, and the segments in each row.
PACKED = [((8, 128, 64), 4), ((8, 2048, 384), 16), ((4, 4096, 128), 128)]
SEQUENCES = [(8, 256, 32), (32, 1024, 128)]
IMAGES = (16, 56, 56, 64)
WINDOWS = [("max", 3, 2), ("avg", 5, 1), ("max", 2, 2), ("avg", 3, 2), ("avg", 31, 1)]


def packed_ids(shape, count, shuffled=False):
    ids = np.random.default_rng(0).integers(count, size=shape[:2], dtype=np.int32)
    return ids if shuffled else np.sort(ids)


def segment_pools(kind, count):
    """Ours and JAX's, as functions of the input and the ids."""
    ours, theirs = getattr(jaxpool, f"global_{kind}_pool"), getattr(jax.ops, f"segment_{kind}")
    return {
        OURS: lambda x, ids: ours(x, 1, segment_ids=ids, num_segments=count),
        "jax.ops": jax.vmap(partial(theirs, num_segments=count)),
    }


def windowed_pools(kind, window, stride, shape, padding="same"):
    """The plain pool and one with each option, with the operands that follow the input."""
    sizes = shape[1:-1]
    function = getattr(jaxpool, f"{kind}_pool{len(sizes)}d")
    pool = partial(function, pool_size=window, strides=stride, padding=padding)
    lengths = np.random.default_rng(0).integers(
        1, np.add(sizes, 1), (shape[0], len(sizes)), np.int32
    )
    pools = {
        "plain": (pool, ()),
        "lengths": (lambda x, lengths: pool(x, lengths=lengths), (lengths,)),
    }
    if len(sizes) == 1:
        packed = partial(pool, num_segments=8)
        pools["segment_ids"] = lambda x, ids: packed(x, segment_ids=ids), (packed_ids(shape, 8),)
    return pools


def both_passes(pools, x, unchecked=()):
    """The times of `{name: (pool, operands)}` forward, and with the backward pass."""
    cotangents = {
        name: normal(jax.eval_shape(pool, x, *rest).shape, seed=1)
        for name, (pool, rest) in pools.items()
    }
    forward = {name: on_jax(pool, x, *rest) for name, (pool, rest) in pools.items()}
    both = {
        name: on_jax(with_backward(pool), x, cotangents[name], *rest)
        for name, (pool, rest) in pools.items()
    }
    moved = x.size + next(iter(cotangents.values())).size
    return [
        race(contenders | {"floor": floor(cells // 2)}, ["floor", *unchecked], 1e-3)
        for contenders, cells in ((forward, moved), (both, 2 * moved))
    ]


def _segment_rows():
    cases = [(*case, False) for case in PACKED] + [(*PACKED[1], True)]
    for (shape, count, shuffled), kind in [(c, k) for k in ("sum", "max") for c in cases][
        SETTINGS.rows
    ]:
        ids = packed_ids(shape, count, shuffled)
        pools = {name: (pool, (ids,)) for name, pool in segment_pools(kind, count).items()}
        passes = both_passes(pools, normal(shape))
        yield {
            "Pool": kind + ", shuffled ids" * shuffled,
            "Input": dimensions(shape),
            "Segments": str(count),
            **{name: pair(*(times[name] for times in passes)) for name in (OURS, "floor")},
            "× jax.ops": pair(*(times["jax.ops"] / times[OURS] for times in passes)),
        }


def option_rows(cases):
    """From `(label, shape, pools)`: the plain pool's time, and each other's as a multiple of it."""
    for label, shape, pools in cases[SETTINGS.rows]:
        passes = both_passes(pools, normal(shape), unchecked=pools)
        row = {"Pool": label, "Input": dimensions(shape)}
        for name in pools:
            shown = [times[name] / (1 if name == "plain" else times["plain"]) for times in passes]
            row[name if name == "plain" else f"{name} over plain"] = pair(*shown)
        yield row


def segments():
    print_table("Global pools by segment", _segment_rows())


def ragged_windows():
    cases = [
        (f"{kind} {window}/{stride}", shape, windowed_pools(kind, window, stride, shape))
        for shape in SEQUENCES
        for kind, window, stride in WINDOWS
    ]
    cases.append(("max 3/2, pad 1", SEQUENCES[1], windowed_pools("max", 3, 2, SEQUENCES[1], 1)))
    print_table("Windows with lengths or segments", option_rows(cases))


def ragged_images():
    cases = [
        (
            f"{kind} {window}/{stride}, pad {pad}",
            IMAGES,
            windowed_pools(kind, window, stride, IMAGES, pad),
        )
        for kind, window, stride, pad in [("max", 3, 2, "same"), ("max", 3, 2, 1), ("avg", 3, 1, 1)]
    ]
    print_table("Images of unequal size", option_rows(cases))
