"""Medians and quantiles against NumPy and SciPy."""

import itertools
import math
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import ndimage

import jaxpool
from jaxpool._geometry.arguments import QUANTILE_METHODS
from jaxpool._reductions.order import chunks, networks
from jaxpool._reductions.order.ranks import Quantile

import reference
from forms import FORMS
from operations import energy
from strategies import _global, _windowed, one_of, some_mask, tied

pytestmark = pytest.mark.usefixtures("quick_compiler")
close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)
equal = np.testing.assert_array_equal


def by_sorting(x, geometry, mask, q, method, cotangent):
    """The values and the gradient. NumPy's quantile of 0, 1, 2, ... says which ranks count."""
    values, gradient = np.zeros(cotangent.shape), np.zeros(x.size)
    keep = np.broadcast_to(True if mask is None else mask, x.shape).ravel()
    numbers, flat = np.arange(x.size).reshape(x.shape), x.ravel().astype(np.float64)
    ranks = {}
    for window in np.ndindex(values.shape):
        taps = [
            [t for t in geometry[dim][i] if 0 <= t < x.shape[dim]] if dim in geometry else [i]
            for dim, i in enumerate(window)
        ]
        cells = numbers[np.ix_(*taps)].ravel()
        cells = cells[keep[cells]]
        if (n := len(cells)) == 0:
            continue
        if n not in ranks:
            ranks[n] = round(np.quantile(np.arange(float(n)), q, method=method), 9)
        lower, weight = divmod(ranks[n], 1)
        ordered = cells[np.argsort(flat[cells], kind="stable")][int(lower) :]
        shares = [(ordered[0], 1 - weight), (ordered[1], weight)] if weight else [(ordered[0], 1)]
        if np.isnan(flat[cells]).any():
            shares = [(cells[np.isnan(flat[cells])][0], 1)]
        for cell, share in shares:
            with np.errstate(invalid="ignore"):
                values[window] += share * flat[cell]
            gradient[cell] += share * cotangent[window]
    return values, gradient.reshape(x.shape)


def check(pool, x, geometry, mask, q, method, form, rng):
    def results(x, mask, cotangent):
        function = partial(pool, q=q, method=method, mask=mask)
        y, pullback = jax.vjp(function, x)
        return function(x), y, pullback(cotangent)[0]

    shape = [len(geometry[dim]) if dim in geometry else n for dim, n in enumerate(x.shape)]
    cotangent = rng.integers(1, 4, shape).astype(np.float32)
    alone, with_gradient, gradient = FORMS[form](results)(x, mask, cotangent)
    expected = by_sorting(x, geometry, mask, q, method, cotangent)
    close(alone, expected[0])
    close(with_gradient, expected[0])
    close(gradient, expected[1], atol=1e-4)


def small_case(draw, rng):
    return next(case for case in map(draw, itertools.repeat(rng)) if math.prod(case.shape) < 1500)


@pytest.mark.parametrize("seed", range(len(FORMS)))
@pytest.mark.parametrize("whole", [False, True], ids=["windows", "global"])
def test_random_cases_with_ties_nan_and_inf(whole, seed):
    rng = np.random.default_rng([seed, whole])
    case = small_case(_global if whole else partial(_windowed, long=False, large=False), rng)
    pool = jaxpool.global_quantile_pool if whole else jaxpool.quantile_pool
    x = one_of(rng, tied(rng, case.shape, True), rng.normal(size=case.shape).astype(np.float32))
    mask = one_of(rng, None, some_mask(rng, case.shape))
    q, method = one_of(rng, 0.5, 0.3, rng.random()), one_of(rng, "linear", *QUANTILE_METHODS)
    form = list(FORMS)[seed % len(FORMS)]
    check(partial(pool, **case.arguments), x, case.geometry, mask, q, method, form, rng)


# Each way to search a large window: shape, pool_size, strides, padding and dilation.
LARGE = {
    "counted": ((14, 19, 2), (11, 7), (1, 2), "same", (1, 2)),
    "unfolded": ((20, 30, 2), (4, 19), (3, 18), "causal", (2, 1)),
    "wavelet": ((330, 2), (300,), (1,), ((280, 301),), (1,)),
}


@pytest.mark.parametrize(("way", "form"), list(zip(itertools.cycle(LARGE), FORMS)))
def test_large_windows(way, form):
    (shape, *placing), rng = LARGE[way], np.random.default_rng(len(form))
    geometry, _ = reference.sliding(shape, range(len(shape) - 1), *placing, False)
    names = "pool_size", "strides", "padding", "dilation"
    pool = partial(jaxpool.quantile_pool, **dict(zip(names, placing, strict=True)))
    x, mask = rng.integers(-20, 20, shape).astype(np.float32) / 3, rng.random(shape) < 0.8
    x.flat[[2, 4, 7, 9, 11]] = np.nan, -np.nan, np.inf, -np.inf, -0.0
    check(pool, x, geometry, mask, 0.3, one_of(rng, "linear", "hazen", "higher"), form, rng)


IDS = np.arange(330) % 3


def _sliding(*placing):
    geometry, _ = reference.sliding((330,), [0], *placing, (1,), False)
    arguments = dict(zip(("pool_size", "strides", "padding"), placing, strict=True))
    return partial(jaxpool.quantile_pool, **arguments), geometry


# A pool and its windows for each way to search, on an input of 330 steps.
WAYS = {
    "network": _sliding((6,), (2,), "same"),
    "counted": _sliding((67,), (9,), "valid"),
    "unfolded": _sliding((70,), (70,), "valid"),
    "wavelet": _sliding((300,), (1,), "same"),
    "whole": (partial(jaxpool.global_quantile_pool, axes=0, keepdims=True), {0: [range(330)]}),
    "segments": (
        partial(jaxpool.global_quantile_pool, axes=0, segment_ids=IDS, num_segments=4),
        {0: [np.flatnonzero(segment == IDS) for segment in range(4)]},
    ),
}


@pytest.mark.parametrize(("way", "form"), list(zip(WAYS, itertools.cycle(["alone", "fused"]))))
def test_several_quantiles_lie_on_a_first_axis(way, form):
    rng, qs, (pool, geometry) = np.random.default_rng(len(way)), (0.75, 0, 0.5), WAYS[way]
    x, mask = tied(rng, (330, 2)), one_of(rng, None, rng.random((330, 2)) < 0.8)
    x[0, 0], pool = np.nan, partial(pool, q=qs, mask=mask)
    cotangent = np.float32(rng.integers(1, 4, (3, len(geometry[0]), 2)))

    def results(x):
        y, pullback = jax.vjp(pool, x)
        return pool(x), y, pullback(cotangent)[0]

    alone, with_gradient, gradient = FORMS[form](results)(x)
    each = [by_sorting(x, geometry, mask, qs[i], "linear", cotangent[i]) for i in range(3)]
    close(alone, [values for values, _ in each])
    close(with_gradient, alone)
    close(gradient, sum(part for _, part in each), atol=1e-4)


def test_several_quantiles_with_options_equal_numpys():
    x, qs = np.random.default_rng(0).integers(0, 99, (3, 7, 2), np.int32), np.array([0.9, 0.2])
    options = {"lengths": np.array([7, 5, 1]), "min_count": 2, "fill_value": -1}
    found = jaxpool.global_quantile_pool(x, 1, q=qs, method="higher", keepdims=True, **options)
    rows = [np.quantile(row, qs, 0, method="higher") for row in (x[0], x[1, :5])]
    equal(found, np.int32(np.stack([*rows, np.full((2, 2), -1)], 1))[:, :, None], strict=True)
    assert jaxpool.quantile_pool(x, (2,), q=[0.5]).shape == (1, 3, 3, 2)


@pytest.mark.parametrize(
    ("window", "stride", "padding", "dilation"),
    [
        (4, 1, "same", 2),
        (67, 1, "causal", 1),
        (300, 1, "same", 1),
        (9, 2, "valid", 1),
        (3, 2, "same", 1),
    ],
    ids=["network", "counted", "wavelet", "strided", "copied"],
)
def test_each_packed_document_gives_what_it_gives_alone(window, stride, padding, dilation):
    rng, lengths = np.random.default_rng(window), [1, 200, 12, 117]
    x, mask = tied(rng, (330, 2)), rng.random((330, 2)) < 0.9
    x[200, 0], mask[200] = np.nan, True
    taps = []
    for first, length in zip(np.cumsum([0, *lengths]), lengths, strict=False):
        if padding != "valid" or length >= window:
            placing = (window,), (stride,), padding, (dilation,), False
            alone = reference.sliding((length,), [0], *placing)[0][0]
            taps += [[first + t for t in each if 0 <= t < length] for each in alone]
    packing = {"segment_ids": np.repeat([5, 0, 5, 2], lengths), "num_segments": 4}
    arguments = {"pool_size": window, "strides": stride, "padding": padding, "dilation": dilation}

    def pool(x, q, method, mask):
        pooled = jaxpool.quantile_pool(x, axes=0, q=(0, q), mask=mask, **arguments, **packing)
        return pooled[1, : len(taps)]

    check(pool, x, {0: taps}, mask, 0.2, "linear", "alone", rng)


@pytest.mark.parametrize("way", ["network", "counted", "whole", "segments"])
def test_the_gradient_behind_a_producer_is_that_of_the_finished_array(way):
    jax.config.update("jax_disable_most_optimizations", False)
    x, (pool, geometry) = np.random.default_rng(0).normal(size=(330, 24)), WAYS[way]

    def gradient(x):
        cells = jax.nn.standardize(x, -1)
        return cells, jax.grad(lambda cells: pool(cells, q=0.5).sum())(cells)

    cells, found = FORMS["fused"](gradient)(np.float32(x))
    ones = np.ones((len(geometry[0]), 24))
    equal(found, by_sorting(np.asarray(cells), geometry, None, 0.5, "linear", ones)[1])


@pytest.mark.parametrize(("shape", "window"), [((1, 9, 20, 3), (3, 3)), ((9, 40, 2), (15,))])
def test_stride_1_with_few_channels(shape, window):
    rng, ones = np.random.default_rng(0), (1,) * len(window)
    pads = [(size // 2, size + 1) for size in window]
    geometry, _ = reference.sliding(
        shape, range(1, len(shape) - 1), window, ones, pads, ones, False
    )
    pool = partial(jaxpool.quantile_pool, pool_size=window, strides=1, padding=pads)
    check(pool, tied(rng, shape), geometry, None, 0.5, "linear", "alone", rng)


def test_a_batch_in_uneven_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_FEWEST_CHUNKED_CELLS", 0)
    rng, shape = np.random.default_rng(0), (9, 80)
    geometry, _ = reference.sliding(shape, [1], (66,), (1,), "valid", (1,), False)
    pool = partial(jaxpool.quantile_pool, pool_size=66, strides=1, axes=1)
    check(pool, tied(rng, shape), geometry, rng.random((1, 80)) < 0.8, 0.5, "lower", "alone", rng)


@pytest.mark.parametrize("method", QUANTILE_METHODS)
def test_every_method_gives_numpys_rank_for_every_count(method):
    counts, float32 = np.arange(1, 103, dtype=np.int32), np.dtype(np.float32)
    # In float64, 100 * 0.07 is just over 7, 100 * 0.29 just under 29, and 10 * 0.3 exactly 3.
    qs = [0, 1e-60, 0.07, 0.29, 0.3, 0.35, 0.5, 1]
    expected = np.array([np.quantile(np.arange(float(n)), qs, method=method) for n in counts]).T

    def rank(q, counts):
        ranks, weight = Quantile(q, method).ranks(counts, float32)
        return ranks[0].astype(float32) + (0 if weight is None else weight)

    close(jax.jit(lambda counts: [rank(q, counts) for q in qs])(counts), expected)
    close([[rank(q, np.asarray(n)) for n in counts] for q in qs], expected)


@pytest.mark.parametrize("q", [0.1, 0.3, 1 / 3, 0.999, 1e-9, 1.0])
def test_the_rank_is_float64s_up_to_the_greatest_count(q):
    gaps = np.random.default_rng(0).integers(0, 2**31 // 3000, 2000) * 3000
    gaps = np.concatenate([gaps, gaps // 3000 * 30, gaps + 5, [2**31 - 2]])
    ranks, weight = jax.jit(partial(Quantile(q, "linear").ranks, dtype=np.float32))(
        np.int32(gaps + 1)
    )
    equal(ranks, [np.floor(gaps * q), np.ceil(gaps * q)])
    close(weight, gaps * q % 1)


@pytest.mark.parametrize("count", [1, 2, 5, 6, 9, 12, 13])
def test_the_networks_select_from_every_input_of_zeros_and_ones(count, monkeypatch):
    """A network that is right on these is right on all inputs."""
    monkeypatch.setattr(networks, "lax", SimpleNamespace(min=np.minimum, max=np.maximum))
    wires = (np.arange(2**count) >> np.arange(count)[:, None] & 1).astype(np.int8)
    ordered = np.sort(wires, 0)
    for first, last in itertools.combinations_with_replacement(range(count), 2):
        least, chosen = networks.select(wires, range(first, last + 1))
        assert np.array_equal([least, *chosen], ordered[[0, *range(first, last + 1)]])


SCIPY_MODES = {"wrap": "wrap", "reflect": "mirror", "symmetric": "reflect", "edge": "nearest"}


@pytest.mark.parametrize(("mode", "form"), list(zip(itertools.cycle(SCIPY_MODES), FORMS)))
def test_equal_to_scipys_filters(mode, form):
    x = np.random.default_rng(0).normal(size=(70, 61)).astype(np.float32)
    placing = {"strides": 1, "padding": "same_lower", "axes": (0, 1), "padding_mode": mode}

    def filters(x):
        median = jaxpool.median_pool(x, (3, 5), **placing)
        return median, jaxpool.quantile_pool(x, (4, 2), q=0.3, method="inverted_cdf", **placing)

    median, percentile = FORMS[form](filters)(x)
    equal(median, ndimage.median_filter(x, (3, 5), mode=SCIPY_MODES[mode]))
    equal(percentile, ndimage.percentile_filter(x, 30, (4, 2), mode=SCIPY_MODES[mode]))


@pytest.mark.parametrize("mode", [None, "reflect"])
def test_lengths_equal_a_loop_over_examples(mode):
    x, lengths = tied(np.random.default_rng(0), (3, 9, 2)), [9, 4, 0]
    pool = partial(jaxpool.median_pool1d, pool_size=4, strides=2, padding="same", padding_mode=mode)
    expected = np.zeros((3, 5, 2))
    for row, example, length in zip(expected, x, lengths[:2], strict=False):
        row[: (length + 1) // 2] = pool(example[:length])
    equal(pool(x, lengths=np.array(lengths)), expected)


@pytest.mark.parametrize("form", ["alone", "lax"])
def test_segments_equal_a_loop_over_segments(form):
    rng = np.random.default_rng(0)
    x, ids, mask = tied(rng, (40, 2)), rng.choice([-1, 0, 1, 3, 7], 40), rng.random((40, 2)) < 0.8
    x[3, 0], ids[3], mask[3] = np.nan, 1, True
    geometry = {0: [np.flatnonzero(ids == segment) for segment in range(4)]}
    pool = partial(jaxpool.global_quantile_pool, axes=0, segment_ids=ids, num_segments=4)
    check(pool, x, geometry, mask, 0.4, "linear", form, rng)


def test_gradients_match_finite_differences():
    with jax.enable_x64():
        x = np.random.default_rng(0).normal(size=(6, 5, 1))
        pool = jax.jit(lambda x: jaxpool.quantile_pool(x, (2, 3), 1, "same", q=0.3))
        check_grads(pool, (x,), order=1, eps=1e-7)
        close(pool(x)[0, 1], np.quantile(x[:2, :3], 0.3), rtol=1e-14, atol=0)


@pytest.mark.parametrize(
    ("dtype", "cells"),
    [
        ("bool", 70),
        ("uint8", 6),
        ("int32", 70),
        ("float16", 6),
        ("bfloat16", 70),
        ("float8_e4m3fn", 6),
    ],
)
def test_dtypes_with_their_extreme_values(dtype, cells):
    dtype, rng = jnp.dtype(dtype), np.random.default_rng(0)
    is_float = jnp.issubdtype(dtype, jnp.floating)
    limits = jnp.finfo(dtype) if is_float else jnp.iinfo("uint8" if dtype.kind == "b" else dtype)
    values = np.array([limits.min, limits.max, 0, 1, 7]).astype(dtype)
    x = np.stack([rng.choice(values[first:], cells) for first in (0, 0, 1, 2)])
    x[0], mask = values[1], np.arange(cells)[None] > 1
    exact = x[:, 2:].astype(np.float64)

    def both(x):
        chosen = jaxpool.global_quantile_pool(x, 1, q=0.9, method="lower", mask=mask)
        return chosen, jaxpool.global_median_pool(x, 1, mask=mask)

    chosen, median = jax.jit(both)(x)
    assert chosen.dtype == dtype and median.dtype == (dtype if is_float else np.float32)
    equal(np.float64(chosen), np.quantile(exact, 0.9, 1, method="lower"))
    equal(np.float64(median), np.float64(np.median(exact, 1).astype(median.dtype)))


@pytest.mark.parametrize("window", [255, 600], ids=["counted", "wavelet"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_long_windows_of_the_narrowest_and_widest_keys(dtype, window):
    x = np.random.default_rng(0).uniform(0, 256, 1200).astype(dtype)
    windows = np.lib.stride_tricks.sliding_window_view(x, window)
    with jax.enable_x64():
        found = jaxpool.quantile_pool(x, window, 1, axes=0, q=0.9, method="lower")
    equal(found, np.quantile(windows, 0.9, 1, method="lower"))


def test_interpolation_neither_overflows_nor_moves_equal_values():
    big, inf = np.finfo(np.float32).max, np.inf
    x = np.float32([[-big, big], [big, big], [0.1, 0.1], [1, inf], [inf, inf], [-inf, inf]])
    found = jaxpool.global_quantile_pool(x, 1, q=0.3)
    close(found[0], -0.4 * big)
    equal(found[1:], np.float32([big, 0.1, inf, inf, np.nan]))


@pytest.mark.parametrize(
    ("method", "dtype"), [("linear", "float32"), ("midpoint", "bfloat16"), ("hazen", "float32")]
)
def test_the_middle_of_two_great_values_does_not_overflow(method, dtype):
    x = np.array([[2e38, 3e38], [-3e38, -2e38], [-3e38, 3e38]]).astype(jnp.dtype(dtype))
    pool = partial(jaxpool.global_quantile_pool, axes=1, q=0.5, method=method)
    masked = pool(x, mask=np.ones(x.shape, bool))
    for found in pool(x), masked, jax.jit(lambda x: jax.jvp(pool, (x,), (x,)))(x)[0]:
        equal(np.float64(found), np.float64(np.float64(x).mean(1).astype(x.dtype)))


def test_a_tpu_refuses_float64_by_name():
    with jax.enable_x64(), pytest.raises(TypeError, match=r"float64.*TPU"):
        FORMS["tpu"](partial(jaxpool.global_median_pool, axes=0))(np.ones(4))


def test_a_weight_that_rounds_to_1_in_float32():
    """`0.29 * 100` is just under 29, so a trace of the cell before belongs in the result."""
    x = np.ones((2, 101), np.float32)
    x[:, :29] = [[-1e8], [-np.inf]]
    close(jaxpool.global_quantile_pool(x, 1, q=0.29), [1, -np.inf])


def test_min_count_and_fill_value():
    x, mask = np.float32([5, 1, 3, 2, 9, 9]), np.array([1, 1, 1, 1, 0, 0])
    equal(jaxpool.median_pool(x, 3, axes=0, mask=mask, min_count=2, fill_value=-1), [3, -1])


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [((2, 256, 256, 1), [(16, 16), (64, 64)]), ((2, 2**16, 1), [(300,), (9000,)])],
)
def test_memory_and_program_size_do_not_follow_the_volume(shape, sizes):
    def lowered(size):
        gradient = jax.grad(energy(lambda x: jaxpool.median_pool(x, size, 1)))
        return jax.jit(gradient).lower(jax.ShapeDtypeStruct(shape, np.float32))

    small, large = map(lowered, sizes)
    assert large.as_text().count("\n") <= 1.2 * small.as_text().count("\n")
    assert large.compile().memory_analysis().temp_size_in_bytes <= 25 * 4 * math.prod(shape)


def test_the_memory_of_a_packed_median_does_not_follow_the_window():
    def median(x, ids):
        return jaxpool.median_pool1d(x, 9000, 1, "causal", segment_ids=ids)

    x, ids = np.zeros((2, 2**16, 1), np.float32), np.zeros((2, 2**16), np.int32)
    compiled = jax.jit(median).lower(x, ids).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= 25 * x.nbytes


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"q": 50}, ValueError, "`q` must lie between 0 and 1"),
        ({"q": np.nan}, ValueError, "`q` must lie between 0 and 1"),
        ({"q": [0.1, 9]}, ValueError, "`q` must lie between 0 and 1"),
        ({"q": [[0.1, 0.9]]}, TypeError, "`q` takes Python numbers"),
        ({"q": ()}, ValueError, "`q` is empty"),
        ({"q": 0.5, "method": "mean"}, ValueError, "`method`='mean' is unknown"),
        ({"q": 0.5, "weights": np.ones(4)}, TypeError, "takes no `weights`"),
        ({"q": 0.5, "strides": 10**8, "padding": 10**8}, ValueError, "`padding` grows"),
        ({"q": 0.5, "inputs": np.ones(4, np.complex64)}, TypeError, "has no order"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        jaxpool.quantile_pool(**{"inputs": np.ones(4), "pool_size": 2, "axes": 0} | arguments)
