"""Each pool beside the plain line of JAX that a user would write without this library."""

import math
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from cases import CELLS, distinct, normal
from ragged import both_passes
from timing import OURS, SETTINGS, dimensions, pair, print_table, summary_rows


@dataclass
class Line:
    """`ours` and `plain` take the input, and then the `operands`."""

    label: str
    shape: tuple
    ours: object
    plain: object
    operands: tuple = ()


def over_maps(shape, axes):
    def gem(x, p):
        return jnp.mean(jnp.maximum(x, 1e-6) ** p, axes) ** (1 / p)

    for kind, plain in {
        "avg": jnp.mean,
        "max": jnp.max,
        "lp": lambda x, axes: jnp.sqrt(jnp.sum(x * x, axes)),
        "std": jnp.std,
        "logsumexp": jax.nn.logsumexp,
    }.items():
        ours = partial(getattr(jaxpool, f"global_{kind}_pool"), axes=axes)
        yield Line(f"global {kind}", shape, ours, lambda x, plain=plain: plain(x, axes))
    yield Line("GeM", shape, partial(jaxpool.gem_pool, axes=axes), partial(gem, p=3.0))
    learnt = (np.float32(3),)
    yield Line("GeM, traced p", shape, lambda x, p: jaxpool.gem_pool(x, axes, p), gem, learnt)


def over_frames(shape):
    rng = np.random.default_rng(0)
    lengths = rng.integers(shape[1] // 2, shape[1], shape[0], np.int32)
    mask = (np.arange(shape[1]) < lengths[:, None])[..., None]
    weights = rng.random((*shape[:2], 1), np.float32)

    def deviation(x, w):
        mean = jnp.sum(w * x, 1, keepdims=True) / w.sum(1, keepdims=True)
        return jnp.sqrt(jnp.sum(w * (x - mean) ** 2, 1) / w.sum(1))

    for kind, option, operand, plain in [
        ("avg", "mask", mask, lambda x, m: jnp.mean(x, 1, where=m)),
        ("max", "mask", mask, lambda x, m: jnp.max(x, 1, where=m, initial=-np.inf)),
        ("avg", "weights", weights, lambda x, w: jnp.sum(w * x, 1) / w.sum(1)),
        ("sum", "weights", weights, lambda x, w: jnp.sum(w * x, 1)),
        ("std", "weights", weights, deviation),
        ("logsumexp", "weights", weights, lambda x, w: jax.nn.logsumexp(x, 1, w)),
        ("last", "lengths", lengths, lambda x, n: x[np.arange(len(x)), n - 1]),
    ]:
        pool = getattr(jaxpool, f"global_{kind}_pool")

        def ours(x, operand, pool=pool, option=option):
            return pool(x, 1, **{option: operand})

        yield Line(f"global {kind}, {option}", shape, ours, plain, (operand,))


def over_graphs(shape, count):
    def mean(x, ids, num_segments):
        counts = jax.ops.segment_sum(jnp.ones_like(x[:, :1]), ids, num_segments)
        return jax.ops.segment_sum(x, ids, num_segments) / counts

    ids = np.arange(shape[0], dtype=np.int32) * count // shape[0]
    for order, given in (("sorted", ids), ("shuffled", np.random.default_rng(0).permutation(ids))):
        for kind, plain in {
            "sum": jax.ops.segment_sum,
            "avg": mean,
            "max": jax.ops.segment_max,
        }.items():
            pool = partial(getattr(jaxpool, f"global_{kind}_pool"), axes=0, num_segments=count)

            def ours(x, ids, pool=pool):
                return pool(x, segment_ids=ids)

            plain = partial(plain, num_segments=count)
            yield Line(f"{kind} by graph, {order}", shape, ours, plain, (given,))


def over_blocks(shape, side):
    batch, height, width, channels = shape

    def blocks(x, rows, columns):
        return x.reshape(batch, rows, height // rows, columns, width // columns, channels)

    tiles = partial(blocks, rows=height // 2, columns=width // 2)
    for kind, plain in {
        "max": lambda x: tiles(x).max((2, 4)),
        "avg": lambda x: tiles(x).mean((2, 4)),
        "lp": lambda x: jnp.sqrt(jnp.sum(tiles(x) ** 2, (2, 4))),
    }.items():
        yield Line(
            f"{kind} 2/2", shape, partial(getattr(jaxpool, f"{kind}_pool2d"), pool_size=2), plain
        )
    ours = partial(jaxpool.adaptive_avg_pool2d, output_size=side)
    yield Line(f"adaptive avg to {side}", shape, ours, lambda x: blocks(x, side, side).mean((2, 4)))


def large(batch):
    yield from over_maps((batch, 7, 7, 2048), (1, 2))
    yield from over_maps((batch, 48, 28, 40), (2, 3))
    yield from over_frames((batch, 600, 128))
    yield from over_graphs((1250 * batch, 64), 28 * batch)
    yield from over_blocks((batch // 4, 56, 56, 96), 7)


def small():
    yield from over_maps((4, 10, 10, 32), (1, 2))
    yield from over_frames((4, 50, 32))
    yield from over_graphs((500, 32), 16)
    yield from over_blocks((4, 12, 12, 16), 3)


def drawn(seed):
    """Planes from 4 to 56 and channels from 8 to 1,024, even on a logarithmic scale."""
    rng = np.random.default_rng(seed)

    def shape(rank):
        side, channels = np.exp(rng.uniform(np.log([2, 8]), np.log([28, 1024]))).round().astype(int)
        plane = [2 * int(side)] * 2 if rank == 2 else [4 * int(side) ** 2]
        return max(round(CELLS / (math.prod(plane) * channels)), 1), *plane, int(channels)

    yield from over_maps(shape(2), (1, 2))
    batch, *plane, channels = shape(2)
    yield from over_maps((batch, channels, *plane), (2, 3))
    yield from over_frames(shape(1))
    graphs, nodes, channels = shape(1)
    yield from over_graphs((graphs * nodes, channels), graphs)
    yield from over_blocks(shape(2), 2)


def _rows(lines):
    speedups = []
    for line in lines[SETTINGS.rows]:
        pools = {OURS: (line.ours, line.operands), "line": (line.plain, line.operands)}
        # The line shares out the gradient of a tie, so a max is given cells that all differ.
        passes = both_passes(pools, (distinct if "max" in line.label else normal)(line.shape))
        speedups.append([times["line"] / times[OURS] for times in passes])
        row = {"Pool": line.label, "Input": dimensions(line.shape)}
        row |= {name: pair(*(times[name] for times in passes)) for name in (OURS, "line")}
        yield row | {"× line": pair(*speedups[-1])}
    yield from summary_rows(row, {"× line": speedups})


def plain_lines():
    print_table("Beside the plain line of JAX", _rows([*large(32), *small()]))


def random_lines():
    title = f"Beside the plain line, on shapes drawn from seed {SETTINGS.seed}"
    print_table(title, _rows([*drawn(SETTINGS.seed)]))
