"""Modelled H100 times beside Flax, in bfloat16 at training batch sizes. None is measured."""

from functools import partial

import jax
import jax.numpy as jnp

import h100
import jaxpool
import lines
import peers
import ragged
import statistics_and_borders
from cases import NETWORKS, drawn
from timing import (
    OURS,
    SETTINGS,
    dimensions,
    geometric_mean,
    pair,
    print_table,
    summary_rows,
    with_backward,
)

# The CPU's batches, times this, are those of training on a GPU.
BATCH_FACTOR = 16


def _estimates(pool, shape, *rest):
    """Forward, and with the backward pass."""
    x = jax.ShapeDtypeStruct(shape, jnp.bfloat16)
    y = jax.eval_shape(pool, x, *rest)
    return h100.estimate(pool, x, *rest), h100.estimate(with_backward(pool), x, y, *rest)


def _ratios(theirs, ours):
    return [a.microseconds / b.microseconds for a, b in zip(theirs, ours, strict=True)]


def _times(estimates):
    return pair(*(each.microseconds for each in estimates))


def _layer_rows(cases):
    speedups = []
    for case in cases[SETTINGS.rows]:
        shape, flax = (BATCH_FACTOR * case.shape[0], *case.shape[1:]), peers.flax_pool(case)
        ours = _estimates(case.pool, shape)
        # Flax widens an average that leaves its padding out, which would count against it.
        speedups.append(_ratios(_estimates(lambda x, f=flax: f(x).astype(x.dtype), shape), ours))
        kernels = " / ".join(str(each.kernels) for each in ours)
        row = {
            "Layer": case.label,
            "Input": dimensions(shape),
            OURS: _times(ours),
            "Kernels": kernels,
        }
        yield row | {"× Flax": pair(*speedups[-1])}
    yield from summary_rows(row, {"× Flax": speedups})


def _length_rows():
    cases = [
        (kind, shape) for shape in ((64, 2**14, 64), (64, 2**18, 1)) for kind in ("max", "avg")
    ]
    for kind, shape in cases[SETTINGS.rows]:
        pool = partial(getattr(jaxpool, f"{kind}_pool1d"), strides=1, padding="same")
        short, long = (_estimates(partial(pool, pool_size=n), shape) for n in (11, 1201))
        row = {"Pool": kind, "Input": dimensions(shape), "11 cells": _times(short)}
        yield row | {"1201 over 11": pair(*_ratios(long, short))}


def _unpooled(x):
    return jaxpool.max_unpool(*jaxpool.max_pool_with_indices(x, (2, 2)), x.shape[1:3])


def _other_rows():
    maps, rows = (128, 56, 56, 128), (256, 10_000, 1)
    cases = [
        ("indices and unpool", _unpooled, maps),
        ("GeM", partial(jaxpool.gem_pool, axes=(1, 2)), maps),
        ("GeM", partial(jaxpool.gem_pool, axes=(1, 2)), (256, 7, 7, 2048)),
        *(
            (f"median {n}/1", partial(jaxpool.median_pool2d, pool_size=n, strides=1), shape)
            for shape in ((8, 64, 64, 3), (32, 720, 1280, 3))
            for n in (3, 5)
        ),
        *(
            (f"std {n}/1", partial(jaxpool.std_pool, pool_size=(n,), strides=1), rows)
            for n in (10, 1000)
        ),
    ]
    for name, pool, shape in cases[SETTINGS.rows]:
        found, size = _estimates(pool, shape), jax.ShapeDtypeStruct(shape, jnp.bfloat16).size * 2
        scratch = pair(*(each.scratch_bytes / size for each in found))
        yield {
            "Pool": name,
            "Input": dimensions(shape),
            OURS: _times(found),
            "Scratch over input": scratch,
        }


def _option_rows():
    """Each row's first pool is the one that the others are set against."""
    cases = []
    for shape, count in (((8, 512, 128), 4), ((64, 4096, 768), 32)):
        ids = (ragged.packed_ids(shape, count),)
        for kind in ("sum", "max"):
            pools = reversed(ragged.segment_pools(kind, count).items())
            cases.append((f"{kind} by segment", shape, {name: (f, ids) for name, f in pools}))
        for kind, window, stride in ragged.WINDOWS[:2]:
            pools = ragged.windowed_pools(kind, window, stride, shape)
            cases.append((f"{kind} {window}/{stride}", shape, pools))
    for kind, window, stride, (batch, *rest) in statistics_and_borders.BORDERED[:2]:
        pools = statistics_and_borders.bordered_pools(kind, window, stride)
        cases.append((f"{kind} {window}/{stride}", (BATCH_FACTOR * batch, *rest), pools))
    for label, shape, pools in cases[SETTINGS.rows]:
        (base, first), *others = (
            (n, _estimates(f, shape, *rest)) for n, (f, rest) in pools.items()
        )
        for name, found in others:
            row = {"Pool": label, "Input": dimensions(shape), "Times of": f"{name} over {base}"}
            yield row | {"Ratio": pair(*_ratios(found, first))}


def _line_rows():
    speedups = []
    for line in [*lines.large(BATCH_FACTOR * 32)][SETTINGS.rows]:
        ours, plain = (_estimates(f, line.shape, *line.operands) for f in (line.ours, line.plain))
        speedups.append(_ratios(plain, ours))
        row = {"Pool": line.label, "Input": dimensions(line.shape), OURS: _times(ours)}
        yield row | {"× line": pair(*speedups[-1])}
    total = pair(*map(geometric_mean, zip(*speedups, strict=True)))
    yield dict.fromkeys(row, "") | {"Pool": "**Geometric mean**", "× line": total}


def _is_available():
    if not h100.AVAILABLE:
        print("\nThe GPU model needs the `gpu-model` extra.")
    return h100.AVAILABLE


def random_gpu_model():
    if _is_available():
        title = f"Shapes drawn from seed {SETTINGS.seed}, modelled H100 microseconds"
        print_table(title, _layer_rows(drawn(SETTINGS.seed, 8)))


def gpu_model():
    if not _is_available():
        return
    print_table("Network layers, modelled H100 microseconds", _layer_rows(NETWORKS))
    print_table("Beside the plain line of JAX, modelled H100 microseconds", _line_rows())
    print_table("Window length, modelled H100 microseconds", _length_rows())
    print_table("Other pools, modelled H100 microseconds", _other_rows())
    print_table("Options, modelled on an H100", _option_rows())
