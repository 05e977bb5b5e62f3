"""Random geometries and data. Hypothesis draws a seed, which spreads few examples widely."""

import dataclasses
import math

import numpy as np
from hypothesis import strategies as st

import reference

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def one_of(rng, *options):
    return options[rng.integers(len(options))]


def ints(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def tied(rng, shape, special=False):
    """Few distinct values, so that most windows hold a tie."""
    x = rng.integers(-3, 4, shape).astype(np.float32)
    if special:
        odd = rng.choice(np.float32([np.nan, -np.nan, np.inf, -np.inf, -np.inf, -0.0]), shape)
        x = np.where(rng.random(shape) < one_of(rng, 0.01, 0.1), odd, x)
        x = np.where(rng.random(shape) < one_of(rng, 0, 0, 0.9), np.float32(-np.inf), x)
    return x


def some_mask(rng, shape):
    lengths = [one_of(rng, 1, size, size) for size in shape]
    return rng.random(lengths) < one_of(rng, 0.1, 0.6)


def placement(rng, sizes):
    """A shape with these pooled lengths, the pooled axes, and the arguments that name them."""
    rank, batch = len(sizes), ints(rng, 1, 2, rng.integers(3))
    channels, style = one_of(rng, 1, 3, 8, 17), one_of(rng, "last", "last", "first", "axes")
    if style == "last":
        return (*batch, *sizes, channels), range(-rank - 1, -1), {}
    if style == "first":
        return (*batch, channels, *sizes), range(-rank, 0), {"data_format": "channels_first"}
    order = rng.permutation(rank + len(batch) + 1)
    axes = tuple(np.argsort(order)[:rank].tolist())
    return tuple(np.array([*sizes, *batch, channels])[order].tolist()), axes, {"axes": axes}


@dataclasses.dataclass
class Case:
    shape: tuple
    arguments: dict
    geometry: dict = dataclasses.field(repr=False)
    pads: dict = dataclasses.field(repr=False)
    rng: np.random.Generator = dataclasses.field(repr=False)

    def _repr_pretty_(self, printer, _):
        printer.text(repr(self))


def _windowed(rng, long, large):
    while True:
        rank = one_of(rng, 1, 1, 2) if long else one_of(rng, 1, 2, 2, 3)
        longest = {1: 300, 2: 30}[rank] if long else {1: 9, 2: 5, 3: 3}[rank]
        window = ints(rng, 1, longest, rank)
        sizes = ints(rng, 1, 2 * longest + 3, rank)
        if large:
            sizes = tuple(size + round(1400 ** (1 / rank)) for size in sizes)
        shape, axes, naming = placement(rng, sizes)
        pairs = tuple(ints(rng, 0, one_of(rng, k // 2, k + 1), 2) for k in window)
        arguments = {
            "pool_size": window,
            "strides": one_of(rng, window, (1,) * rank, (2,) * rank, ints(rng, 1, longest, rank)),
            "padding": one_of(rng, "valid", "same", "same_lower", "causal", pairs, pairs),
            "dilation": one_of(rng, (1,) * rank, (1,) * rank, ints(rng, 1, 3, rank)),
            "ceil_mode": one_of(rng, False, False, True, "caffe", "mxnet"),
        }
        geometry, pads = reference.sliding(shape, axes, **arguments)
        if all(geometry.values()) and (math.prod(shape) > 4096 or not large):
            return Case(shape, arguments | naming, geometry, pads, rng)


def windowed_cases(long=False, large=False):
    return generators.map(lambda rng: _windowed(rng, long, large))


def _adaptive(rng):
    rank = one_of(rng, 1, 2, 2, 3)
    sizes = ints(rng, 1, {1: 400, 2: 45, 3: 8}[rank], rank)
    outs = [one_of(rng, None, 1, *ints(rng, 2, 7, 3), *ints(rng, 1, n + 9, 2)) for n in sizes]
    shape, axes, naming = placement(rng, sizes)
    geometry = {
        axis % len(shape): reference.adaptive(size, out or size)
        for axis, size, out in zip(axes, sizes, outs, strict=True)
    }
    return Case(shape, {"output_size": outs, **naming}, geometry, {}, rng)


def _global(rng):
    rank = one_of(rng, 1, 2, 3)
    shape, axes, _ = placement(rng, ints(rng, 1, {1: 3000, 2: 40, 3: 9}[rank], rank))
    geometry = {axis % len(shape): [list(range(shape[axis]))] for axis in axes}
    return Case(shape, {"axes": tuple(axes), "keepdims": True}, geometry, {}, rng)


adaptive_cases = generators.map(_adaptive)
global_cases = generators.map(_global)
