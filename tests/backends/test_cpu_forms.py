"""Shapes that reach each of the CPU's forms, against the NumPy reference."""

from functools import partial
from unittest import mock

import jax
import numpy as np
import pytest

import jaxpool
from jaxpool._backends.cpu import tiles
from jaxpool._backends.cpu.lanes import Lanes
from jaxpool._backends.cpu.lines import LinePasses

import reference
from strategies import tied

ENTRIES = {
    "lines": (LinePasses, "transpose"),
    "lanes": (Lanes, "enter"),
    "tiles": (tiles, "transpose"),
}

# The form, the shape as (batch, height, width, channels), the window, stride, padding and dilation.
CASES = {
    "small planes, joined": ("lines", (192, 7, 7, 1), 3, 1, (1, 1), 1),
    "few channels": ("lines", (9, 20, 24, 3), 5, 1, (2, 2), 1),
    "a prime number of planes": ("lines", (23, 5, 5, 2), 3, 1, (2, 0), 1),
    "lines that shrink": ("lines", (9, 11, 21, 2), 3, 1, (0, 1), 2),
    "lines that grow": ("lines", (9, 6, 9, 5), 4, 1, (3, 3), 1),
    "windows without a cell": ("lines", (9, 6, 9, 2), 2, 1, (3, 4), 1),
    "strided windows without a cell": ("lines", (9, 6, 38, 1), 3, 2, (5, 4), 1),
    "few blocks": ("lines", (1, 3, 700, 1), 3, 1, (1, 1), 1),
    "padding that is copied": ("lines", (1, 3, 3000, 1), 3, 1, (1, 1), 1),
    "a stride in step": ("lines", (16, 32, 32, 1), 3, 2, (1, 1), 1),
    "a stride on an odd line": ("lines", (3, 9, 37, 1), 3, 2, (1, 1), 1),
    "a phase without a tap": ("lines", (3, 9, 70, 1), 2, 4, (1, 1), 2),
    "small planes, strided": ("lanes", (24, 13, 13, 1), 3, 2, (0, 0), 1),
    "spare lanes": ("lanes", (19, 8, 9, 3), 3, 2, (1, 1), 1),
    "tiles of short rows": ("tiles", (19, 7, 9, 6), 2, 2, (0, 1), 1),
    "tiles of vectors": ("tiles", (4, 8, 12, 16), 2, 2, (0, 0), 1),
    "tiles of long rows": ("tiles", (2, 4, 6, 64), 2, 2, (0, 0), 1),
    "tiles that leave cells over": ("tiles", (40, 7, 11, 1), 3, 3, (0, 0), 1),
    "tiles that overhang": ("tiles", (12, 7, 9, 3), 2, 2, (0, 1), 1),
    "rows with a remainder": (None, (2, 9, 9, 19), 3, 2, (1, 1), 1),
    "rows of half vectors": (None, (2, 9, 9, 12), 3, 2, (1, 1), 1),
    "long rows": (None, (2, 6, 6, 64), 3, 1, (1, 1), 1),
}


def with_gradient(pool, x, cotangent):
    y, pullback = jax.vjp(pool, x)
    return pool(x), y, pullback(cotangent)[0]


@pytest.mark.parametrize(
    ("kind", "dtype"), [("max", "float32"), ("min", "float16"), ("avg", "float32")]
)
@pytest.mark.parametrize("name", CASES)
def test_a_form_matches_the_reference(name, kind, dtype):
    _, shape, window, stride, pads, dilation = CASES[name]
    placing = [(window,) * 2, (stride,) * 2, [pads] * 2]
    geometry, _ = reference.sliding(shape, (1, 2), *placing, (dilation,) * 2, False)
    pool = getattr(jaxpool, f"{kind}_pool")
    run = jax.jit(partial(with_gradient, lambda x: pool(x, *placing, dilation=dilation)))
    rng, close = np.random.default_rng(0), partial(np.testing.assert_allclose, atol=2e-6)
    finite = tied(rng, shape)
    odd = rng.choice(np.float32([np.nan, np.inf, -np.inf, -0.0]), shape)
    empty = np.full(shape, np.inf if kind == "min" else -np.inf)
    for x in (finite, np.where(rng.random(shape) < 0.05, odd, finite), empty):
        values, _, pullback = reference.pool(kind, x, geometry)
        cotangent = tied(rng, values.shape)
        plain, differentiated, gradient = run(x.astype(dtype), cotangent.astype(dtype))
        close(plain, values)
        close(differentiated, values)
        close(gradient, pullback(cotangent))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[0]])
def test_a_case_reaches_its_form(name):
    form, shape, window, stride, pads, dilation = CASES[name]
    owner, method = ENTRIES[form]

    def total(x):
        return jaxpool.max_pool2d(x, window, stride, [pads] * 2, dilation=dilation).sum()

    jax.clear_caches()
    with mock.patch.object(owner, method, autospec=True, side_effect=getattr(owner, method)) as spy:
        jax.jit(jax.grad(total)).lower(np.zeros(shape, np.float32))
    assert spy.called


@pytest.mark.parametrize("name", ["few channels", "a stride in step", "spare lanes"])
def test_a_cotangent_that_is_not_finite_reaches_only_its_winner(name):
    _, shape, window, stride, pads, _ = CASES[name]
    pool = partial(jaxpool.max_pool2d, pool_size=window, strides=stride, padding=[pads] * 2)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    y, pullback = jax.vjp(pool, x)
    won = np.asarray(pullback(np.ones_like(y))[0]) > 0
    np.testing.assert_array_equal(pullback(np.full_like(y, np.inf))[0], np.where(won, np.inf, 0))


@pytest.mark.parametrize("shape", [(3, 9, 11, 20), (3, 9, 11, 3), (5, 7, 7, 1), (2, 70, 61, 1)])
@pytest.mark.parametrize("kind", ["max", "sum"])
def test_whole_planes_match_the_reference(kind, shape):
    rng = np.random.default_rng(0)
    x = tied(rng, shape)
    x[0, 3, 2:4], x[1] = np.nan, -np.inf
    values, _, pullback = reference.pool(kind, x, {d: [range(shape[d])] for d in (1, 2)})
    pool = partial(getattr(jaxpool, f"global_{kind}_pool"), axes=(1, 2), keepdims=True)
    cotangent = tied(rng, values.shape)
    found = jax.jit(partial(with_gradient, pool))(x, cotangent)
    for ours, expected in zip(found, (values, values, pullback(cotangent)), strict=True):
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("dtype", ["int32", "int16"])
@pytest.mark.parametrize("stray", [None, -1, 0, 13 * 10])
@pytest.mark.parametrize("channels", [1, 16])
def test_an_unpool_is_the_same_if_one_index_leaves_its_tile(channels, stray, dtype):
    rng = np.random.default_rng(0)
    values, indices = jaxpool.max_pool_with_indices(tied(rng, (40, 13, 10, channels)), (2, 2))
    indices, cotangent = np.array(indices, dtype), tied(rng, (40, 13, 10, channels))
    if stray is not None:
        indices[7, 3, 2, 0] = stray
    expected, gradient = np.zeros_like(cotangent), np.zeros(values.shape, np.float32)
    sources = {}
    for at, index in np.ndenumerate(indices):
        if 0 <= index < 13 * 10:
            sources[at[0], *divmod(int(index), 10), at[3]] = at
    cells, origins = tuple(np.transpose(list(sources))), tuple(np.transpose(list(sources.values())))
    expected[cells], gradient[origins] = np.asarray(values)[origins], cotangent[cells]
    placed, pullback = jax.vjp(lambda x: jaxpool.max_unpool(x, indices, (13, 10)), values)
    np.testing.assert_array_equal(placed, expected)
    np.testing.assert_array_equal(pullback(cotangent)[0], gradient)


def test_winners_on_axes_that_are_not_neighbours_get_the_gradient():
    x = np.random.default_rng(0).permutation(8 * 5 * 6 * 16).reshape(8, 5, 6, 16) + np.float32(1)
    pool = partial(jaxpool.stochastic_pool, pool_size=(2, 2), axes=(0, 2), key=jax.random.key(0))
    drawn, pullback = jax.vjp(pool, x.astype(np.float32))
    np.testing.assert_array_equal(pullback(np.ones_like(drawn))[0], np.isin(x, drawn))
