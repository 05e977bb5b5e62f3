"""The mode, against a count of each window's labels."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxpool

import reference
from forms import FORMS

pytestmark = pytest.mark.usefixtures("quick_compiler")
equal = partial(np.testing.assert_array_equal, strict=True)


def by_counting(x, geometry, keep):
    shape = [len(geometry[dim]) if dim in geometry else n for dim, n in enumerate(x.shape)]
    modes, keep = np.zeros(shape, x.dtype), np.broadcast_to(keep, x.shape)
    for window in np.ndindex(modes.shape):
        taps = [
            [t for t in geometry[dim][i] if 0 <= t < x.shape[dim]] if dim in geometry else [i]
            for dim, i in enumerate(window)
        ]
        cells = x[np.ix_(*taps)][keep[np.ix_(*taps)]].tolist()
        if cells:
            best = min(set(cells), key=lambda label: (-cells.count(label), label))
            modes[window] = np.nan if np.isnan(cells).any() else best
    return modes


def labels(rng, shape, dtype):
    """They include the greatest value, which is also the key of a missing cell."""
    if dtype == "float32":
        x = rng.choice(np.float32([-np.inf, -0.0, 0, 2.5, np.inf]), shape)
        x.flat[3] = np.nan
        return x
    limits = np.iinfo("uint8" if dtype == "bool" else dtype)
    return rng.choice([limits.min, 0, 3, limits.max], shape).astype(dtype)


# Shape, pool_size, strides, padding and dilation.
WINDOWS = {
    "small": ((7, 9, 2), (3, 3), (1, 1), "same", (1, 2)),
    "tiles": ((8, 8, 1), (2, 2), (2, 2), "valid", (1, 1)),
    "overlapping": ((14, 19, 2), (11, 7), (1, 2), "same", (1, 1)),
    "large tiles": ((20, 30, 2), (9, 9), (9, 9), "same", (1, 1)),
    "long": ((330, 2), (300,), (1,), ((280, 301),), (1,)),
}
DTYPES = ["uint8", "float32", "int32", "bool"]


@pytest.mark.parametrize("seed", range(3 * len(WINDOWS)))
def test_windows(seed):
    rng, form = np.random.default_rng(seed), list(FORMS)[seed % len(FORMS)]
    shape, *placing = list(WINDOWS.values())[seed // 3]
    x = labels(rng, shape, DTYPES[seed % len(DTYPES)])
    mask = rng.random(shape) < 0.5 if seed % 3 else None
    geometry, _ = reference.sliding(shape, range(len(shape) - 1), *placing, False)
    pool = FORMS[form](lambda x: jaxpool.mode_pool(x, *placing[:3], dilation=placing[3], mask=mask))
    equal(pool(x), by_counting(x, geometry, True if mask is None else mask))


@pytest.mark.parametrize(("shape", "count"), [((40, 5), 18), ((6, 500), 18), ((6, 500), 300)])
def test_whole_axes_of_few_or_many_labels_equal_scipys(shape, count):
    x = np.random.default_rng(0).integers(-9, count - 9, shape, np.int32)
    equal(jaxpool.global_mode_pool(x, 1), stats.mode(x, 1).mode)


@pytest.mark.parametrize(("dtype", "form"), list(zip(itertools.cycle(DTYPES), FORMS)))
def test_lengths_and_segments(dtype, form):
    rng, lengths = np.random.default_rng(len(form)), np.array([90, 20, 0])
    x, ids = labels(rng, (3, 90, 2), dtype), rng.choice([-1, 0, 1, 3, 7], 90)
    keep = (np.arange(90) < lengths[:, None])[..., None]

    def both(x):
        pool = partial(jaxpool.global_mode_pool, x, 1, lengths=lengths)
        return pool(keepdims=True), pool(segment_ids=ids[None], num_segments=4)

    whole, segments = FORMS[form](both)(x)
    equal(whole, by_counting(x, {1: [range(90)]}, keep))
    equal(segments, by_counting(x, {1: [np.flatnonzero(ids == i) for i in range(4)]}, keep))


def test_many_labels_under_a_mask():
    rng = np.random.default_rng(0)
    x, keep = rng.integers(0, 256, (4, 400), np.uint8), rng.random((4, 400)) < 0.5
    found = jaxpool.global_mode_pool(x, 1, mask=keep, keepdims=True)
    equal(found, by_counting(x, {1: [range(400)]}, keep))


@pytest.mark.parametrize("window", [5, 70])
def test_each_packed_document_gives_what_it_gives_alone(window):
    x, ids = labels(np.random.default_rng(0), (100,), "uint8"), np.repeat([1, 0, 1], [80, 1, 19])
    taps = [
        [t for t in range(max(i - window + 1, 0), i + 1) if len(set(ids[t : i + 1])) == 1]
        for i in range(100)
    ]
    found = jaxpool.mode_pool(x, window, 1, "causal", axes=0, segment_ids=ids)
    equal(found, by_counting(x, {0: taps}, True))


@pytest.mark.parametrize("form", ["alone", "lax"])
def test_the_gradient_is_zero(form):
    x = jnp.arange(6.0).astype(jnp.bfloat16)
    gradient = FORMS[form](jax.grad(lambda x: jaxpool.mode_pool(x, 3, axes=0).sum()))(x)
    assert gradient.dtype == x.dtype and not gradient.any()
