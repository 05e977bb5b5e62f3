"""Medians and other order statistics, beside OpenCV, Bottleneck, SciPy, PyTorch and plain JAX."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
import peers
from cases import distinct, normal
from lines import Line
from ragged import both_passes
from timing import (
    OURS,
    SETTINGS,
    Contender,
    dimensions,
    geometric_mean,
    on_jax,
    pair,
    print_table,
    race,
    with_backward,
)

IMAGES = [
    (window, shape, dtype)
    for shape in ((256, 256, 1), (720, 1280, 1), (512, 512, 3))
    for window in (3, 5)
    for dtype in ("float32", "uint8")
]
SERIES = [(window, shape) for shape in ((1, 20_000), (100, 10_000)) for window in (5, 15, 31)]
LARGE_IMAGES = [(15, (256, 256, 1), dtype) for dtype in ("float32", "uint8")]
LONG_SERIES = [(1001, (20, 10_000))]
TRAINED = [
    (window, shape)
    for shape in ((2, 32, 32, 16), (4, 56, 56, 64), (4, 256, 256, 3))
    for window in (3, 5)
]
AXES = [(32, 20_000), (32, 300, 64), (8, 200)]
# The shape, and the side of the tiles or None for the whole second axis.
LABELS = [((32, 20_000), None), ((8, 200), None), ((1024, 1024), 2), ((1024, 1024), 16)]
QUARTILES = (0.25, 0.5, 0.75)
RIVALS = ("OpenCV", "Bottleneck", "SciPy")


def _image(window, shape, dtype):
    """The border repeats the edge, and the dtype is kept, since OpenCV has no other choice."""
    rng, size = np.random.default_rng(0), (window, window)
    x = normal(shape) if dtype == "float32" else rng.integers(0, 256, shape, dtype)
    placing = {"pool_size": size, "strides": 1, "padding": "same", "padding_mode": "edge"}
    contenders = {OURS: on_jax(partial(jaxpool.quantile_pool, q=0.5, method="lower", **placing), x)}
    # Beyond 5x5, OpenCV takes only bytes.
    if peers.cv2 and (window <= 5 or dtype == "uint8"):
        blur = partial(peers.cv2.medianBlur, x, window)
        contenders["OpenCV"] = Contender(blur, lambda y: [y.reshape(shape)])
    if peers.ndimage:
        median = partial(peers.ndimage.median_filter, x, (*size, 1), mode="nearest")
        contenders["SciPy"] = Contender(median)
    return f"{dimensions(size)} {dtype}", shape, race(contenders)


def _series(window, shape):
    """SciPy cannot shorten its first windows, so only the full ones are compared."""
    x = normal(shape)

    def full_windows(y):
        return [np.asarray(y)[:, window - 1 :]]

    ours = partial(jaxpool.median_pool, pool_size=window, strides=1, padding="causal", axes=1)
    runs = {OURS: on_jax(ours, x).run}
    if peers.bottleneck:
        runs["Bottleneck"] = partial(peers.bottleneck.move_median, x, window, min_count=1)
    if peers.ndimage:
        # SciPy's fast median is for arrays with a single axis.
        median = partial(peers.ndimage.median_filter, size=window, origin=window // 2)
        runs["SciPy"] = lambda: list(map(median, x))
    contenders = {name: Contender(run, full_windows) for name, run in runs.items()}
    return f"last {window}, float32", shape, race(contenders)


def _races(images, series):
    yield from (_image(*case) for case in images[SETTINGS.rows])
    yield from (_series(*case) for case in series[SETTINGS.rows])


def _trained(window, shape):
    def unfolded(x):
        return x.unfold(2, window, 1).unfold(3, window, 1).flatten(-2).median(-1).values

    ours = partial(jaxpool.median_pool2d, pool_size=window, strides=1)
    # No two cells of a plane are equal, since PyTorch breaks ties in its own way.
    x = normal(shape).reshape(shape[0], -1, shape[-1]).argsort(1).reshape(shape).astype(np.float32)
    cotangent = normal(ours(x).shape, seed=1)
    contenders = {OURS: on_jax(with_backward(ours), x, cotangent)}
    if peers.torch:
        contenders["PyTorch"] = peers.on_torch(unfolded, x, cotangent, channels_first=False)
    return f"{window}×{window} float32", shape, race(contenders)


def _report(title, races, rivals):
    speedups = {}

    def rows():
        for label, shape, times in races:
            speedup = min((times[r] / times[OURS] for r in rivals if r in times), default=None)
            if speedup:
                speedups[f"{label}, {dimensions(shape)}"] = speedup
            measured = {name: times.get(name) for name in (OURS, *rivals)}
            yield {"Pool": label, "Input": dimensions(shape), **measured, "× fastest": speedup}

    print_table(title, rows())
    if speedups:
        mean, worst = geometric_mean(speedups.values()), min(speedups, key=speedups.get)
        print(f"\nGeometric mean {mean:.2f}×; worst {speedups[worst]:.2f}× ({worst}).")


def medians():
    _report("Small medians", _races(IMAGES, SERIES), RIVALS)
    _report("Large medians", _races(LARGE_IMAGES, LONG_SERIES), RIVALS)
    trained = (_trained(*case) for case in TRAINED[SETTINGS.rows])
    _report("Medians with backward", trained, ["PyTorch"])


def _top(x, scores, k):
    cells = jnp.sort(jax.lax.top_k(scores, k, axis=1)[1], 1)
    return jnp.take_along_axis(x, cells, 1)


def _top_of_graphs(x, scores, ids, k, count):
    """Every graph must have k nodes."""
    order = jnp.lexsort((-scores, ids))
    firsts = jnp.searchsorted(ids[order], jnp.arange(count))
    return x[jnp.sort(order[firsts[:, None] + jnp.arange(k)], 1)]


def _plain_lines():
    for shape in AXES:
        median = partial(jaxpool.global_median_pool, axes=1)
        yield Line("global median", shape, median, lambda x: jnp.median(x, 1))
        yield Line("top 8", shape, lambda x: jaxpool.top_k_pool(x, 8, 1), lambda x: _top(x, x, 8))
    for shape in ((32, 196, 384), (2, 49, 32)):
        k, scores = shape[1] // 2, normal((*shape[:2], 1))

        def tokens(x, scores, k=k):
            return jaxpool.top_k_pool(x, k, 1, scores=scores)

        yield Line(f"top {k} by score", shape, tokens, partial(_top, k=k), (scores,))
    for shape, count in (((40_000, 64), 900), ((500, 32), 16)):
        operands = normal(shape[:1]), np.arange(shape[0], dtype=np.int32) * count // shape[0]

        def nodes(x, scores, ids, count=count):
            return jaxpool.top_k_pool(x, 8, 0, scores=scores, segment_ids=ids, num_segments=count)

        plain = partial(_top_of_graphs, k=8, count=count)
        yield Line("top 8 by graph", shape, nodes, plain, operands)


def _quartiles():
    windows = partial(jaxpool.quantile_pool, strides=1)
    for label, shape, pool in [
        *(("global", shape, partial(jaxpool.global_quantile_pool, axes=1)) for shape in AXES),
        ("3×3", (4, 56, 56, 32), partial(windows, pool_size=(3, 3))),
        ("15×15", (1, 128, 128, 1), partial(windows, pool_size=(15, 15))),
        ("31 steps", (50, 10_000, 1), partial(windows, pool_size=(31,))),
        ("1001 steps", (4, 10_000, 1), partial(windows, pool_size=(1001,))),
    ]:
        yield Line(label, shape, partial(pool, q=QUARTILES), partial(pool, q=0.5))


def _packed():
    for window, shape in ((15, (8, 4096, 16)), (1001, (4, 10_000, 1))):
        pool = partial(jaxpool.median_pool1d, pool_size=window, strides=1, padding="causal")
        ids = np.random.default_rng(0).integers(0, 12, shape[:2], np.int32)

        def packed(x, ids, pool=pool):
            return pool(x, segment_ids=ids)

        def whole(x, _, pool=pool):
            return pool(x)

        yield Line(f"median of {window} steps", shape, packed, whole, (np.sort(ids),))


def _beside(rival, lines, same_result=False):
    for line in [*lines][SETTINGS.rows]:
        pools = {OURS: (line.ours, line.operands), rival: (line.plain, line.operands)}
        passes = both_passes(pools, distinct(line.shape), () if same_result else [rival])
        row = {"Pool": line.label, "Input": dimensions(line.shape)}
        row |= {name: pair(*(times[name] for times in passes)) for name in pools}
        yield row | {"Ratio of times": pair(*(times[OURS] / times[rival] for times in passes))}


def _mode(shape, side):
    x = np.random.default_rng(0).integers(0, 20, shape, np.int32)
    if side:
        ours = partial(jaxpool.mode_pool, pool_size=side, axes=(0, 1))
        cells, axes = x.reshape(shape[0] // side, side, -1, side), (1, 3)
    else:
        ours, cells, axes = partial(jaxpool.global_mode_pool, axes=1), x, 1
    contenders = {OURS: on_jax(ours, x)}
    if peers.stats:
        contenders["SciPy"] = Contender(lambda: peers.stats.mode(cells, axes).mode)
    return f"{side}×{side} tiles" if side else "global", shape, race(contenders)


def order_statistics():
    print_table("Order statistics beside the plain line", _beside("line", _plain_lines(), True))
    print_table("Three quantiles beside one", _beside("one", _quartiles()))
    print_table("Packed medians beside plain ones", _beside("plain", _packed()))
    _report("Modes of 20 labels", (_mode(*case) for case in LABELS[SETTINGS.rows]), ["SciPy"])
