"""Each option, and each pair, equals a plain loop or is refused, as the manual's table says."""

import inspect
import itertools
import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxpool

import definitions
from operations import over

pytestmark = pytest.mark.usefixtures("quick_compiler")
MANUAL = (Path(__file__).parents[2] / "docs" / "ragged.md").read_text(encoding="utf-8")
HEADER, _, *ROWS = re.search(r"(?m)^\| Pools \|.*\n(\|.*\n)+", MANUAL)[0].splitlines()
OPTIONS = re.findall(r"`(\w+)`", HEADER)
TAKEN = {
    name: {option for option, cell in zip(OPTIONS, cells, strict=True) if cell.strip()}
    for _, names, *cells, _ in (row.split("|") for row in ROWS)
    for name in re.findall(r"`(\w+)`", names)
}

RNG = np.random.default_rng(0)
X = RNG.permutation(3 * 12 * 2).reshape(3, 12, 1, 2).astype(np.float32) / 16 - 1
MASK = RNG.random((3, 12, 1)) < 0.7
LENGTHS = np.int32([12, 7, 1])
IDS = np.int32([[0] * 5 + [1] * 7, [2] * 1 + [0] * 8 + [1] * 3, [1] * 12])[:, :, None, None]
GIVEN = {
    "mask": {"mask": MASK[..., None]},
    "lengths": {"lengths": LENGTHS},
    "segment_ids": {"segment_ids": IDS, "num_segments": 3},
    "weights": {},
    "padding_mode": {"padding_mode": "reflect"},
    "min_count": {"min_count": 2, "fill_value": -7},
}
COMBINATIONS = [c for count in (1, 2) for c in itertools.combinations(GIVEN, count)]
KINDS = ["max", "min", "sum", "avg", "lp", "var", "std", "logsumexp", "median", "mode"]
WINDOWS = partial(dict, pool_size=3, strides=2, padding="same", axes=1)
ARGUMENTS = {
    **{f"{kind}_pool": WINDOWS() for kind in KINDS},
    **{f"global_{kind}_pool": {"axes": 1} for kind in KINDS},
    "stochastic_pool": WINDOWS(deterministic=True),
    "gem_pool": {"axes": 1},
}


def weigh(x, numpy):
    return numpy.exp(numpy.tanh(x))


def test_the_table_lists_what_each_signature_takes():
    functions = {name: getattr(jaxpool, name) for name in jaxpool.__all__ if name[-1] != "d"}
    declared = {}
    for name, function in functions.items():
        if options := inspect.signature(function).parameters.get("options"):
            declared[name] = set(OPTIONS) & options.annotation.__args__[0].__optional_keys__
    assert set(OPTIONS) == set(GIVEN) and declared == TAKEN


@pytest.mark.parametrize("name", TAKEN)
def test_an_option_that_the_table_leaves_out_is_refused_by_name(name):
    others = set(OPTIONS) - TAKEN[name] - set(inspect.signature(getattr(jaxpool, name)).parameters)
    refused = {option: GIVEN[option].get(option, X) for option in others}
    for option, value in (refused | {"kernel_size": 2}).items():
        with pytest.raises(TypeError, match=f"`{option}`"):
            getattr(jaxpool, name)(X, **{option: value})


@over("name", ARGUMENTS, by_default=["avg_pool", "global_logsumexp_pool"])
def test_options_alone_and_in_pairs_equal_a_plain_loop(name, subtests):
    for chosen in (each for each in COMBINATIONS if TAKEN[name].issuperset(each)):
        with subtests.test(" and ".join(chosen)):
            check(name, chosen)


def check(name, chosen):
    options = ARGUMENTS[name] | {k: v for option in chosen for k, v in GIVEN[option].items()}

    def pool(x):
        weights = {"weights": weigh(x, jnp)} if "weights" in chosen else {}
        return getattr(jaxpool, name)(x, **options, **weights)

    plain, mask = dict(options), MASK if "mask" in chosen else None
    plain.pop("mask", None)
    if {"lengths", "segment_ids"} <= set(chosen):
        if "pool_size" in options:
            with pytest.raises(ValueError, match="`segment_ids` with `lengths`"):
                pool(X)
            return
        mask = (np.arange(12) < plain.pop("lengths")[:, None])[..., None]
    if "weights" in chosen:
        plain["weigh"] = partial(weigh, numpy=np)
    found, pullback = jax.jit(partial(jax.vjp, pool))(X)
    right, plain_pullback = definitions.pool(name, np.float64(X), mask, found, **plain)
    cotangent = np.float32(np.arange(found.size).reshape(found.shape) % 5 + 1)
    assert_allclose(found, right, 2e-5, 2e-5)
    assert_allclose(
        jax.jit(lambda: pullback(cotangent))()[0], plain_pullback(cotangent), 1e-4, 1e-4
    )
