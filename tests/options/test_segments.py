"""Global pools by segment, weights, and the first and last cell."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, note, settings
from numpy.testing import assert_allclose, assert_array_equal

import jaxpool

import reference
from forms import FORMS
from operations import over
from strategies import generators, one_of, tied, windowed_cases

pytestmark = pytest.mark.usefixtures("quick_compiler")
KINDS = ["max", "min", "avg", "sum", "lp", "var", "std", "logsumexp", "first", "last"]
GLOBAL_POOLS = [*(f"global_{kind}_pool" for kind in KINDS), "gem_pool"]


@over("name", GLOBAL_POOLS, by_default=GLOBAL_POOLS[::2])
@settings(max_examples=2)
@given(rng=generators)
def test_a_global_pool_equals_a_loop_over_the_segments(name, rng):
    rng = np.random.default_rng([rng.integers(99), GLOBAL_POOLS.index(name)])
    # The longest axis is summed in stretches, and on a CPU in blocks.
    cells, count, pool = one_of(rng, 9, 70, 2101), 4, getattr(jaxpool, name)
    axis, form = one_of(rng, 1, 1, 2), one_of(rng, "alone", "alone", "mesh", "fused", "lax")
    x = tied(rng, np.insert([2, 16], axis, cells))
    ids = rng.choice([-1, 0, 1, 3, 4], (2, cells))
    ids = one_of(rng, ids, np.sort(ids))
    mask = one_of(rng, np.ones((2, cells), bool), rng.random((2, cells)) < 0.7)
    np.moveaxis(x, axis, 1)[(ids < 0) | (ids >= count) | ~mask] = np.nan
    cotangent = tied(rng, np.insert([2, 16], axis, count))
    note(f"{axis=} {form=} {cells=}")

    def packed(x):
        return pool(x, axis, mask=mask, segment_ids=ids, num_segments=count)

    def looped(x):
        rows = jax.vmap(lambda s: pool(x, axis, mask=mask & (ids == s)), out_axes=axis)
        return rows(np.arange(count))

    def both(function, x):
        y, pullback = jax.vjp(function, x)
        return y, pullback(cotangent)[0]

    found, expected = FORMS[form](partial(both, packed))(x), jax.jit(partial(both, looped))(x)
    for ours, theirs in zip(found, expected, strict=True):
        assert not np.isnan(theirs).any()
        assert_allclose(ours, theirs, 1e-5, 1e-5, strict=True)


def test_nan_stays_in_its_segment_and_ties_go_to_the_first_cell():
    x, ids = np.float32([1, np.nan, 7, 7, -np.inf, 2]), np.int32([0, 0, 1, 1, 3, 0])
    options = {"segment_ids": ids, "num_segments": 4}
    values, indices = jaxpool.global_max_pool_with_indices(x, 0, **options)
    assert_array_equal(values, [np.nan, 7, 0, -np.inf])
    assert indices.tolist() == [1, 2, -1, 4]
    assert_array_equal(jaxpool.global_avg_pool(x, 0, **options), [np.nan, 7, 0, -np.inf])
    filled = jaxpool.global_sum_pool(x, 0, **options, min_count=2, fill_value=-1)
    assert_array_equal(filled, [np.nan, 14, -1, -1])


@pytest.mark.parametrize("count", [5, 40])
@pytest.mark.parametrize("kind", ["sum", "max"])
def test_blocks_of_rows_that_hold_one_two_or_many_segments(kind, count):
    rng = np.random.default_rng(0)
    ids = np.repeat(rng.permutation(400) % (count + 2) - 1, rng.choice([1, 3, 20], 400))[:2101]
    x, cotangent = tied(rng, (2101, 32)), tied(rng, (count, 32))

    def both(x, ids):
        pool = getattr(jaxpool, f"global_{kind}_pool")
        y, pullback = jax.vjp(partial(pool, axes=0, segment_ids=ids, num_segments=count), x)
        return y, pullback(cotangent)[0]

    found = jax.jit(both)(x, ids)
    assert_array_equal(found[0], [getattr(x[ids == s], kind)(0) for s in range(count)])
    assert_array_equal(found[1], FORMS["lax"](both)(x, ids)[1])


def test_a_long_segment_is_summed_accurately():
    x, ids = np.full((2**20, 1), 0.1, np.float32), np.zeros(2**20, np.int32)
    for form in ("alone", "fused"):
        mean = partial(jaxpool.global_avg_pool, axes=0, segment_ids=ids, num_segments=2)
        assert_allclose(FORMS[form](mean)(x), [[0.1], [0]], 1e-4)


@pytest.mark.parametrize("name", [*GLOBAL_POOLS, "global_median_pool"])
def test_no_rows_at_all_give_empty_segments(name):
    pool = partial(getattr(jaxpool, name), segment_ids=np.int32([]), num_segments=3)
    found, pullback = jax.vjp(lambda x: pool(x, 0), np.zeros((0, 2), np.float32))
    assert_array_equal(found, np.full((3, 2), -np.inf if "logsumexp" in name else 0))
    assert pullback(jnp.ones_like(found))[0].shape == (0, 2)


def test_the_log_sum_exp_of_an_empty_segment_is_that_of_nothing():
    x, ids = np.float32([-4, -6, -9]), np.int32([0, 0, 2])
    pool = partial(jaxpool.global_logsumexp_pool, axes=0, segment_ids=ids, num_segments=3)
    found, pullback = jax.vjp(pool, x)
    assert_allclose(found, [np.logaddexp(-4, -6), -np.inf, -9], 1e-6)
    assert pullback(np.float32([0, 1, 0]))[0].tolist() == [0, 0, 0]
    assert jaxpool.logsumexp_pool(x[None], 1, axes=1, lengths=[2]).tolist() == [[-4, -6, 0]]


def test_weights_may_be_integers_and_may_span_the_pooled_axes_alone():
    x = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
    found = jaxpool.global_avg_pool1d(x, weights=np.int32([1, 0, 3]))
    assert_allclose(found, np.average(x, 1, [1, 0, 3]), 1e-6)
    counts = jaxpool.global_sum_pool(np.int32([5, 7]), 0, weights=np.int32([2, 3]))
    assert (counts.item(), counts.dtype) == (31, np.int32)
    with pytest.raises(ValueError, match="could mean"):
        jaxpool.global_avg_pool1d(np.ones((3, 3, 2)), weights=np.ones(3))


@settings(max_examples=8)
@given(windowed_cases())
def test_a_weighted_average_and_both_its_gradients(case):
    rng = case.rng
    x, scale = tied(rng, case.shape), np.float32(one_of(rng, 1, 1e-30, 1e30))
    weights = np.maximum(tied(rng, case.shape), 0)
    sums, _, spread = reference.pool("sum", x * weights, case.geometry)
    totals = reference.pool("sum", weights, case.geometry)[0]
    inverse = np.where(totals > 0, 1 / np.maximum(totals, 1), 0)
    mean, pullback = jax.vjp(
        lambda x, w: jaxpool.avg_pool(x, **case.arguments, weights=w), x, weights * scale
    )
    by_x, by_weights = pullback(jnp.ones_like(mean))
    assert_allclose(mean, sums * inverse, 1e-5, 1e-6)
    assert_allclose(by_x, weights * spread(inverse), 1e-5, 1e-6)
    assert_allclose(by_weights * scale, x * spread(inverse) - spread(sums * inverse**2), 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["avg_pool", "var_pool"])
def test_a_nan_without_weight_or_window_reaches_nothing(name):
    x, weights = np.float32([1, 3, np.nan, np.nan]), np.float32([1, 1, 0, 1])
    value, gradients = jax.value_and_grad(
        lambda x, w: getattr(jaxpool, name)(x, 3, axes=0, weights=w)[0], (0, 1)
    )(x, weights)
    assert_allclose(value, {"avg_pool": 2, "var_pool": 1}[name], 1e-6)
    assert np.isfinite(gradients).all() and not np.any(gradients[0][2:])


def test_first_and_last_with_padding_on_either_side():
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    mask = np.array([[1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 0, 0]])
    assert jaxpool.global_first_pool(x, 1, mask=mask).tolist() == [0, 5, 0]
    assert jaxpool.global_last_pool(x, 1, mask=mask).tolist() == [1, 7, 0]
    assert jaxpool.global_last_pool(x, 1).tolist() == [3, 7, 11]
    assert jaxpool.global_last_pool(x, 1, lengths=[1, 3, 0]).tolist() == [0, 6, 0]


def test_batch_and_time_serve_heads_too():
    x, ids = np.ones((2, 5, 3, 4), np.float32), np.int32([[0, 0, 1, 1, 1], [1, 0, 0, 0, 0]])
    assert_array_equal(jaxpool.global_sum_pool(x, 1, mask=ids)[:, 2, 3], [3, 1])
    rows = jaxpool.global_sum_pool(x.swapaxes(1, 2), 2, segment_ids=ids, num_segments=2)
    assert_array_equal(rows[:, 2, :, 3], [[2, 3], [4, 1]])


def test_memory_does_not_follow_cells_times_segments():
    def scratch(count):
        def loss(x, ids):
            return jaxpool.global_max_pool(x, 1, segment_ids=ids, num_segments=count).sum()

        shapes = (
            jax.ShapeDtypeStruct((2, 4096, 64), "float32"),
            jax.ShapeDtypeStruct((2, 4096), "int32"),
        )
        return jax.jit(jax.grad(loss)).lower(*shapes).compile().memory_analysis().temp_size_in_bytes

    assert scratch(1024) < 4 * 4 * 2 * 4096 * 64


def test_layers_take_the_options_in_their_calls(api):
    x, ids = np.float32([[[1], [3], [100]]]), np.int32([[0, 0, 1]])
    layer = api.GlobalAveragePooling1D()
    assert layer(x, segment_ids=ids, num_segments=2).tolist() == [[[2], [100]]]
    assert layer(x, lengths=[2], weights=np.float32([[3, 1, 1]])).tolist() == [[1.5]]
    assert api.MaxPooling1D(2, 1)(x, segment_ids=ids).tolist() == [[[3], [0]]]
    random = api.StochasticPooling1D(2, 1, deterministic=True)
    assert random(x, lengths=[2]).tolist() == [[[2.5], [0]]]
    with pytest.raises(TypeError, match="takes no `weights`"):
        api.MaxPooling1D()(x, weights=x)
