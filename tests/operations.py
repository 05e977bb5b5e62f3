"""Every public operation, as `call(x, mask, key)` on an `(N, H, W, C)` array, and its definition.

The tests of gradients, transformations, meshes and platforms run on this list, as does the device
check. One test fails if a public function is missing from it.
"""

import dataclasses
import itertools
import re
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool

import definitions

SHAPE = (4, 8, 6, 8)
BOXES = np.float32([[0.5, 1, 5, 7], [-2, 2, 3, 4.5], [1, 1, 1.5, 9]])
IMAGES = np.int32([0, 3, 0])
# Stands for the log-sum-exp of nothing, so that the tests' losses stay finite.
NOTHING = -9.0


@dataclasses.dataclass(frozen=True)
class Operation:
    name: str
    call: Callable
    # From `(x, mask, found)` to the right value and its pullback, as in `definitions`.
    definition: Callable
    # Slides a window, so a sharded pooled axis needs only halos.
    windowed: bool = False
    # Sends each image's result from that image alone.
    per_image: bool = True

    def __call__(self, x, mask=None, key=None):
        return self.call(x, mask, jax.random.key(0) if key is None else key)

    @property
    def linear(self):
        return (
            bool(re.search("avg|sum_|blur|first|last|sliding|align(:volume)?$", self.name))
            and ":weights" not in self.name
        )

    @property
    def draws(self):
        """Whether the definition needs the result, to see which cells were drawn."""
        return "stochastic" in self.name and ":mean" not in self.name

    @property
    def mixes_nan(self):
        """Whether a NaN makes the slopes of the other cells in its window NaN."""
        return bool(re.search("lp_|gem|var|std|logsumexp|:mean|:weights", self.name))

    @property
    def degree(self):
        """The power of the input's scale by which the result grows, if there is one."""
        if re.search("indices|gem|logsumexp|:fill|:weights", self.name):
            return None
        return 2 if "var" in self.name else 1


def _lengths(x, mask):
    """Traced, and different for each image. They follow the mask, which tests map and shard."""
    return {"lengths": 5 if mask is None else mask[:, :, 0].sum(1)}


def _segment_ids(x, mask):
    ids = np.arange(x.shape[1], dtype=np.int32)[None] // 3
    ids = ids if mask is None else ids - (~mask[:, :, 0]).astype(np.int32)
    return {"segment_ids": ids[:, :, None, None]}


def _scores(x):
    """With ties. Read from a channel of `x`, they would have to be sent to the other channels."""
    return np.random.default_rng(0).integers(4, size=(1, *x.shape[1:3], 1)).astype(np.float32)


def _documents(x, mask):
    return {"segment_ids": _segment_ids(x, mask)["segment_ids"] + 1, "num_segments": x.shape[1]}


def _weights(x, numpy):
    return numpy.exp(numpy.tanh(numpy.nan_to_num(x.astype(np.float32) if x.itemsize < 4 else x)))


def entry(
    name,
    *arguments,
    label="",
    windowed=False,
    keyed=False,
    weighted=False,
    traced=lambda x, mask: {},
    definition=None,
    **options,
):
    """`jaxpool.<name>(x, *arguments, **options)`. `definitions.pool` knows most pools by name."""
    definition = definition or partial(definitions.pool, name)

    def call(x, mask, key):
        more = traced(x, mask) | ({"key": key} if keyed else {})
        more |= {"weights": _weights(x, jnp)} if weighted else {}
        mask = None if mask is None else mask[..., None]
        result = getattr(jaxpool, name)(x, *arguments, mask=mask, **options, **more)
        if isinstance(result, tuple):
            return result[0] + result[1].astype(result[0].dtype)
        return jnp.where(result == -np.inf, NOTHING, result) if "logsumexp" in name else result

    def defined(x, mask, found):
        more = traced(x, mask) | ({"weigh": partial(_weights, numpy=np)} if weighted else {})
        value, pullback = definition(x, mask, found, *arguments, **options, **more)
        return np.where(value == -np.inf, NOTHING, value), pullback

    return Operation(name + label, call, defined, windowed)


def _fractional(kind, output_size, **options):
    """The draw is read from a pool of the cells' positions, and must be one that is allowed."""
    overlap, window = options.get("overlapping", 0), options.get("pool_size")

    def windows(size, axis):
        position = np.indices(size, np.float32)[axis - 1][..., None]
        ends = jaxpool.fractional_max_pool(position, output_size, key=jax.random.key(0), **options)
        stops = np.moveaxis(np.int32(ends)[..., 0], axis - 1, 0)[:, 0] + 1
        n, out = size[axis - 1], len(stops)
        starts = stops - window if window else np.array([0, *stops[:-1] - overlap])
        steps = np.diff(starts if window else [*starts, n])
        assert starts[0] == 0 and stops[-1] == n and out == output_size[axis - 1], "a bad draw"
        assert steps.min() >= 1 and np.ptp(steps) <= 1, "a bad draw"
        return list(map(range, starts, stops, strict=True))

    def definition(x, mask, found, *_, **__):
        geometry = {axis: windows(x.shape[1:3], axis) for axis in definitions.PLANE}
        placed = definitions.tabled(definitions.numbered(x, mask), geometry)
        return definitions.reduced(definitions.STATISTICS[kind], x, placed)

    name = f"fractional_{kind}_pool"
    return entry(name, output_size, keyed=True, definition=definition, **options)


def _unpool(x, mask, key):
    values, indices = jaxpool.max_pool_with_indices(x, (3, 3), 2, 1, mask=mask)
    return jaxpool.max_unpool(values, indices, x.shape[1:3])


def _cells_that_win(x, mask, found):
    numbers = definitions.numbered(x, mask)
    won = definitions.winners(x, definitions.sliding(numbers, (3, 3), 2, 1))
    return definitions.chosen(x, np.where(np.isin(numbers, won), numbers, -1))


def _pool_mask(x, mask, key):
    kept = jaxpool.pool_mask(x > 0, (3, 3), 1, 1, has_channels=True, require="any")
    return jnp.where(kept if mask is None else kept & mask[..., None], x, 0)


def _cells_near_a_positive_one(x, mask, found):
    near = (definitions.sliding(np.int32(x > 0), (3, 3), 1, 1) > 0).any(-1)
    return definitions.chosen(x, np.where(near, definitions.numbered(x, mask), -1))


def _quartiles(x, mask, key):
    return jnp.moveaxis(jaxpool.quantile_pool(x, (2, 2), q=(0.25, 0.75), mask=mask), 0, -1)


def _each_quartile(x, mask, found):
    pool = partial(definitions.pool, "quantile_pool", x, mask, found, (2, 2))
    (lower, from_lower), (upper, from_upper) = pool(q=0.25), pool(q=0.75)
    return np.stack([lower, upper], -1), lambda c: from_lower(c[..., 0]) + from_upper(c[..., 1])


def _boxed(name, function, definition, boxes=BOXES):
    """These take no mask. Zeroing the masked cells only gives the tests one more operand."""

    def call(x, mask, key):
        return function(x if mask is None else jnp.where(mask[..., None], x, 0), boxes, IMAGES, 2)

    def defined(x, mask, found):
        kept = True if mask is None else mask[..., None]
        value, pullback = definition(x * kept, boxes, IMAGES, 2)
        return value, lambda cotangent: np.where(kept, pullback(cotangent), 0)

    return Operation(name, call, defined, per_image=False)


def _halved(x):
    return x[:, ::2, ::2]


def _on_two_levels(x, *arguments):
    pyramid = {"spatial_scales": (1, 0.5), "canonical_scale": 4, "canonical_level": 1}
    # JAX cannot slice a sharded axis to a length that the devices do not divide.
    halved = jaxpool.sum_pool(x, (1, 1), 2)
    return jaxpool.multiscale_roi_align([x, halved], *arguments, sampling_ratio=1, **pyramid)


def _each_box_on_its_level(x, boxes, *rest):
    large = ((boxes[:, 2:] - boxes[:, :2]).prod(1) >= 4**2)[:, None, None, None]
    fine, from_fine = definitions.boxed(x, boxes, *rest, "avg", 1)
    coarse, from_coarse = definitions.boxed(x, boxes, *rest, "avg", 1, _halved, 0.5)
    return np.where(large, coarse, fine), lambda c: from_coarse(c * large) + from_fine(c * ~large)


def _on_a_volume(x, *arguments):
    volume = jnp.stack([x, -x], 1)
    return jaxpool.roi_align(volume, *arguments, sampling_ratio=1, mode="onnx_max")[:, 0]


def _front_of_the_volume(x, *arguments):
    value, pullback = definitions.boxed(
        x, *arguments, "onnx_max", 1, lambda x: np.stack([x, -x], 1)
    )
    return value[:, 0], lambda cotangent: pullback(np.stack([cotangent, 0 * cotangent], 1))


_windowed = partial(entry, windowed=True)
_ragged = partial(entry, traced=_lengths, label=":lengths")
_packed = partial(entry, traced=_segment_ids, label=":segments")
_weighted = partial(entry, weighted=True, label=":weights")
# Each test names the groups that it takes by default. With `--every-operation` it takes them all.
GROUPS = {
    "common": [
        _windowed("max_pool", (3, 3), 2, 1),
        _windowed("avg_pool", (3, 3), 2, "same"),
        entry("global_max_pool", (1, 2)),
        entry("global_avg_pool", (1, 2)),
    ],
    "extremes": [
        _windowed("min_pool", (2, 2), 1, "same", dilation=2),
        _windowed("max_pool_with_indices", (2, 2)),
        entry("global_min_pool", (1, 2), keepdims=True),
        entry("global_max_pool_with_indices", (1, 2)),
        entry("adaptive_max_pool", (3, 7)),
        entry("adaptive_max_pool_with_indices", (5, None)),
    ],
    "sums": [
        _windowed("sum_pool", (3, 2), 1, "causal"),
        _windowed("sum_pool", 3, 2, 1, axes=1, label=":1d"),
        _windowed("blur_pool", (3, 3), definition=definitions.blur),
        entry("global_sum_pool", 1),
        entry("adaptive_avg_pool", (3, 4)),
        _weighted("avg_pool", (3, 3), 2, 1),
        _windowed("sum_pool", (2, 2), min_count=3, fill_value=1, label=":fill"),
    ],
    "norms": [
        _windowed("lp_pool", (2, 2)),
        _windowed("lp_pool", (3, 2), 2, "same", p=2.5, label=":scaled"),
        entry("global_lp_pool", (1, 2), p=3),
        entry("gem_pool", (1, 2), p=2.5),
    ],
    "statistics": [
        _windowed("var_pool", (3, 2), 2, "same", ddof=1),
        _windowed("std_pool", (2, 3), 1, "same"),
        _windowed("logsumexp_pool", (3, 3), 2, 1),
        entry("global_var_pool", 1),
        entry("global_std_pool", (1, 2)),
        entry("global_logsumexp_pool", (1, 2)),
    ],
    "order": [
        _windowed("median_pool", (3, 3), 1, "same"),
        entry("median_pool", (9, 8), 1, "same", label=":wide"),
        _windowed("quantile_pool", (2, 3), 2, ((1, 0), (1, 1)), q=0.3),
        entry("global_median_pool", 1),
        entry("global_quantile_pool", (1, 2), q=0.8, method="nearest"),
        entry("top_k_pool", 3, 1, definition=definitions.top_k),
        entry(
            "top_k_pool_with_indices",
            2,
            1,
            traced=lambda x, mask: _segment_ids(x, mask) | {"scores": _scores(x)},
            num_segments=3,
            definition=definitions.top_rows,
            label=":scores",
        ),
        Operation("quantile_pool:several", _quartiles, _each_quartile, windowed=True),
        _windowed("mode_pool", (3, 3), 2, "same"),
        entry("global_mode_pool", (1, 2)),
    ],
    "random": [
        _windowed("stochastic_pool", (3, 3), 2, 1, keyed=True),
        _windowed("stochastic_pool", (2, 2), deterministic=True, label=":mean"),
        entry("stochastic_pool", (9, 8), 6, "same", keyed=True, label=":wide"),
        _fractional("max", (5, 4), pool_size=2),
        _fractional("avg", (5, 4), overlapping=True),
    ],
    "gathering": [
        entry("global_first_pool", 1),
        entry("global_last_pool", 2),
        _windowed("sliding_windows", (3, 2), 2, "same", definition=definitions.unfolded),
        Operation("max_unpool", _unpool, _cells_that_win),
        Operation("pool_mask", _pool_mask, _cells_near_a_positive_one, windowed=True),
    ],
    "options": [
        # With padding only at the ends, XLA:CPU breaks ties its own way in a TPU's program.
        _ragged("max_pool_with_indices", (4, 4), 2, "same_lower"),
        _ragged("avg_pool", (3, 2), 2, 1, count_include_pad=True, padding_mode=("reflect", None)),
        _ragged("adaptive_avg_pool", (3, 2)),
        _packed("global_max_pool", 1, num_segments=3),
        _packed("global_std_pool", 1, num_segments=3),
        _packed("max_pool", 3, 2, "same", axes=1, traced=_documents),
        _windowed("max_pool", (3, 3), 1, 1, padding_mode=("wrap", "edge"), label=":border"),
    ],
    "boxes": [
        _boxed("roi_pool", jaxpool.roi_pool, partial(definitions.boxed, mode="cells")),
        _boxed("roi_align", jaxpool.roi_align, partial(definitions.boxed, mode="avg")),
        _boxed(
            "roi_align:max",
            partial(jaxpool.roi_align, mode="max"),
            partial(definitions.boxed, mode="max"),
        ),
        _boxed(
            "roi_align:volume",
            _on_a_volume,
            _front_of_the_volume,
            np.insert(BOXES, [2, 4], [0.25, 2], axis=1),
        ),
        _boxed("multiscale_roi_align", _on_two_levels, _each_box_on_its_level),
    ],
}
OPERATIONS = list(itertools.chain(*GROUPS.values()))

# Other routes through the same functions. They are only compared with their definitions.
VARIANTS = [
    entry("var_pool", (5, 5), 1, label=":5x5"),
    entry("std_pool", (15, 2), 1, "same", label=":long"),
    entry("lp_pool", (5, 5), 1, "same", p=3, label=":5x5"),
    entry("logsumexp_pool", (15, 2), 1, "same", label=":long"),
    entry("stochastic_pool", (5, 5), 1, deterministic=True, label=":mean:5x5"),
    entry("max_pool", (15, 5), 1, "same", label=":long"),
    entry("avg_pool", (15, 5), 2, "same", label=":long"),
    _weighted("global_var_pool", 1, ddof=1),
    _weighted("global_lp_pool", 1, p=3),
    _packed("global_logsumexp_pool", 1, num_segments=7),
    _packed("var_pool", 2, 1, axes=1, traced=_documents),
]


def over_operations(condition=lambda operation: True, by_default="common", variants=False):
    """Runs a test on the operations that meet `condition`.

    Without `--every-operation` it takes only the groups that `by_default` names, or "all".
    """
    groups = GROUPS | ({"variants": VARIANTS} if variants else {})
    names = groups if by_default == "all" else by_default.split()
    usual = [op for name in names for op in groups[name]]
    everything = filter(condition, itertools.chain(*groups.values()))
    return over("op", everything, usual, ids=lambda op: op.name)


def over_pairs(names, firsts, seconds, by_default):
    """Runs a test on the pairs that `by_default` lists, and with `--every-pair` on them all."""
    return over(names, itertools.product(firsts, seconds), by_default, "every_pair", ids=str)


def over(names, everything, by_default, flag="every_operation", ids=None):
    """Parametrizes a test. The cases that `by_default` does not list wait for the `flag`."""
    # The device check imports this module, and must not need pytest.
    import pytest

    cases = [
        pytest.param(
            *case if isinstance(names, tuple) else [case],
            marks=[] if case in by_default else getattr(pytest.mark, flag),
        )
        for case in everything
    ]
    return pytest.mark.parametrize(names, cases, ids=ids)


def data(seed=0, shape=SHAPE):
    """An input full of ties, and a mask for it."""
    rng = np.random.default_rng(seed)
    return rng.integers(-2, 4, shape).astype(np.float32), rng.random(shape[:-1]) < 0.7


def energy(function):
    """A scalar with a second derivative."""
    return lambda *arguments: jnp.sum(function(*arguments) ** 2)
