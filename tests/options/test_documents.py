"""With `segment_ids`, each document of a packed row gives what it gives alone."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, note, settings
from numpy.testing import assert_allclose, assert_array_equal

import jaxpool

from forms import FORMS
from operations import over
from strategies import generators, ints, one_of, tied

pytestmark = pytest.mark.usefixtures("quick_compiler")
POOLS = {
    "max_pool": {},
    "max_pool_with_indices": {},
    "avg_pool": {"count_include_pad": True},
    "sum_pool": {"min_count": 2, "fill_value": -9},
    "std_pool": {},
    "logsumexp_pool": {},
    "median_pool": {},
    "stochastic_pool": {"deterministic": True},
    "sliding_windows": {},
    "blur_pool": {},
}


def random_windows(rng):
    window = one_of(rng, *ints(rng, 1, 5, 3), 9, 17)
    return {
        "pool_size": window,
        "strides": one_of(rng, 1, 1, 2, 3, window),
        "padding": one_of(rng, "valid", "same", "causal", (ints(rng, 0, window, 2),)),
        "dilation": one_of(rng, 1, 1, 2),
        "ceil_mode": one_of(rng, False, False, True, "mxnet"),
    }


def random_rows(rng, cells=48):
    """Ids that come round again, and each run as `(row, first cell, length)`."""
    runs = np.cumsum(rng.random((2, cells)) < one_of(rng, 0.06, 0.3), 1)
    documents = [
        (row, first, length)
        for row, each in enumerate(runs)
        for first, length in zip(*np.unique(each, True, return_counts=True)[1:], strict=True)
    ]
    return np.int32(runs % 2), documents, int(np.ptp(runs, 1).max()) + 1


@over("name", POOLS, by_default=["max_pool_with_indices", "avg_pool", "std_pool"])
@settings(max_examples=3)
@given(rng=generators)
def test_a_packed_row_equals_its_documents_as_a_batch(name, rng):
    rng = np.random.default_rng([rng.integers(99), list(POOLS).index(name)])
    placing, (ids, documents, count) = random_windows(rng), random_rows(rng)
    options = placing | POOLS[name] | {"padding_mode": one_of(rng, None, None, "wrap", "edge")}
    if name == "blur_pool":
        placing = {"pool_size": 1, "strides": placing["strides"], "padding": "same"}
        options = {"filter_size": one_of(rng, 2, 3, 5), "strides": placing["strides"]}
    form, x = one_of(rng, "alone", "fused", "lax", "mesh"), tied(rng, (2, 48, one_of(rng, 1, 8)))
    mask = one_of(rng, None, rng.random((2, 48, 1)) < 0.7)
    pool = partial(getattr(jaxpool, name), axes=1, **options)
    rows, firsts, lengths = np.transpose(documents)
    windows = np.asarray(jaxpool.pooled_lengths(lengths, **placing))
    note(f"{options} {form=} {documents=}")

    def packed(x):
        return pool(x, mask=mask, segment_ids=ids, num_segments=count)

    def apart(x):
        cells = rows[:, None], (firsts[:, None] + np.arange(48)).clip(max=47)
        found = pool(x[cells], mask=None if mask is None else mask[cells], lengths=lengths)
        if isinstance(found, tuple):
            moved = np.int32(firsts)[:, None, None] + found[1]
            return joined(found[0], 0), joined(jnp.where(found[1] < 0, -1, moved), -1)
        return joined(found, 0)

    def joined(results, rest):
        like = jax.tree.leaves(jax.eval_shape(packed, x))[0]
        document, window = np.nonzero(np.arange(results.shape[1]) < windows[:, None])
        row = rows[document]
        slot = np.arange(len(row)) - np.searchsorted(row, row)
        assert slot.max(initial=0) < like.shape[1]
        empty = jnp.full(like.shape, rest, results.dtype)
        return empty.at[row, slot].set(results[document, window])

    def with_gradient(function, x):
        def loss(x):
            y = jax.tree.leaves(function(x))[0]
            return jnp.sum(jnp.where(y > -np.inf, y, 0) * tied(np.random.default_rng(0), y.shape))

        return jax.tree.leaves((function(x), jax.grad(loss)(x)))

    found = FORMS[form](partial(with_gradient, packed))(x)
    for ours, right in zip(found, jax.jit(partial(with_gradient, apart))(x), strict=True):
        assert_allclose(ours, right, 2e-5, 2e-5, strict=True)


@settings(max_examples=20)
@given(generators)
def test_the_next_layer_gets_the_id_of_each_window(rng):
    placing, (ids, documents, count) = random_windows(rng), random_rows(rng)
    found = jaxpool.pooled_segment_ids(ids, **placing, num_segments=count)
    rows, firsts, lengths = np.transpose(documents)
    windows = np.asarray(jaxpool.pooled_lengths(lengths, **placing))
    for row, each in enumerate(found.tolist()):
        right = np.repeat(ids[rows, firsts][rows == row], windows[rows == row]).tolist()
        assert each == right + [-1] * (len(each) - len(right))


@over("form", ["alone", "fused", "lax"], by_default=["alone"])
@pytest.mark.parametrize(("stride", "padding"), [(1, "causal"), (2, "same"), (3, "valid")])
def test_long_windows_stay_inside_their_documents(stride, padding, form):
    rng, lengths = np.random.default_rng(0), [70, 3, 1, 45, 31]
    x, ids = tied(rng, (150,)), np.repeat(np.int32([0, 1, 0, 1, 2]), lengths)
    for pool in (jaxpool.max_pool, jaxpool.var_pool):
        pool = partial(pool, pool_size=31, strides=stride, padding=padding, axes=-1)
        packed = FORMS[form](partial(pool, segment_ids=ids, num_segments=5))(x)
        batch = np.stack([np.resize(each, 70) for each in np.split(x, np.cumsum(lengths[:-1]))])
        windows = np.asarray(jaxpool.pooled_lengths(lengths, 31, stride, padding))
        alone = np.asarray(pool(batch, lengths=lengths))
        right = np.concatenate([row[:n] for row, n in zip(alone, windows, strict=True)])
        assert_allclose(packed, np.pad(right, (0, len(packed) - len(right))), 1e-5, 1e-5)


def test_a_document_gives_the_same_wherever_it_is_packed():
    x, ids = np.float32([0, 0, 0, 5, 9]), np.int32([0, 0, 0, 1, 1])
    assert_array_equal(jaxpool.max_pool(x, 2, axes=0, segment_ids=ids), [0, 9])
    assert_array_equal(jaxpool.pooled_segment_ids(ids, 2), [0, 1])


def test_num_segments_is_needed_only_where_documents_can_outgrow_the_row():
    pool = partial(jaxpool.max_pool, np.ones(8), 3, axes=0, segment_ids=np.arange(8))
    assert pool(1, "same").shape == (8,)
    assert pool(2, "valid").shape == (3,)
    assert pool(2, "same", num_segments=8).tolist() == [1] * 8
    with pytest.raises(ValueError, match="Pass `num_segments`"):
        pool(2, "same")
