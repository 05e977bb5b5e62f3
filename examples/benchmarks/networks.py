"""Whole networks: with JAX's pools, under `accelerate`, with `flax_compat`, and with free pools."""

import importlib
import statistics
from functools import partial
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import cases
import h100
import jaxpool
import libraries
from cases import normal
from jaxpool import flax_compat
from timing import (
    OURS,
    SETTINGS,
    Contender,
    dimensions,
    pair,
    print_table,
    race,
    summary_rows,
    with_backward,
)


def conv(x, features, size=3, stride=1, padding="SAME"):
    return nn.Conv(features, (size,) * (x.ndim - 2), stride, padding)(x)


def conv_relu(x, *arguments, **options):
    return nn.relu(conv(x, *arguments, **options))


def flat(x):
    return x.reshape(len(x), -1)


def lenet(pools, x):
    for features in (6, 16):
        x = pools.max_pool(conv_relu(x, features, 5, padding="VALID"), (2, 2), (2, 2))
    return nn.relu(nn.Dense(84)(nn.relu(nn.Dense(120)(flat(x)))))


def mnist(pools, x):
    for features in (32, 64):
        x = pools.avg_pool(conv_relu(x, features), (2, 2), (2, 2))
    return nn.relu(nn.Dense(256)(flat(x)))


def vgg(pools, x):
    for features in (32, 64, 128):
        x = pools.max_pool(conv_relu(x, features), (2, 2), (2, 2))
    return flat(x)


def impala(pools, x):
    for features in (16, 32, 32):
        x = pools.max_pool(conv(x, features), (3, 3), (2, 2), "SAME")
        x += conv(conv_relu(nn.relu(x), features), features)
    return nn.relu(nn.Dense(256)(flat(nn.relu(x))))


def resnet_stem(pools, x):
    x = nn.relu(nn.GroupNorm(8)(conv(x, 64, 7, 2)))
    x = pools.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
    return nn.relu(x + conv(conv_relu(x, 64), 64)).mean((1, 2))


def inception(pools, x):
    x = conv_relu(x, 64, 1)
    for _ in range(2):
        pooled = [pool(x, (3, 3), (1, 1), "SAME") for pool in (pools.max_pool, pools.avg_pool)]
        branches = [conv_relu(each, 16, 1) for each in (x, *pooled)]
        x = jnp.concatenate([*branches, conv_relu(conv_relu(x, 16, 1), 16)], -1)
    return x.mean((1, 2))


def densenet(pools, x):
    for _ in range(2):
        x = jnp.concatenate([x, conv(nn.relu(x), 32)], -1)
        x = pools.avg_pool(conv(nn.relu(x), x.shape[-1] // 2, 1), (2, 2), (2, 2))
    return x.mean((1, 2))


def sppf(pools, x):
    """YOLO's chain of stride-1 pools."""
    chain = [nn.silu(conv(x, 128, 1))]
    for _ in range(3):
        chain.append(pools.max_pool(chain[-1], (5, 5), (1, 1), "SAME"))
    return nn.silu(conv(jnp.concatenate(chain, -1), 256, 1)).mean((1, 2))


def audio(pools, x):
    """M5, on raw waveforms."""
    x = pools.max_pool(conv_relu(x, 32, 80, 4), (4,), (4,))
    for features in (32, 64):
        x = pools.max_pool(conv_relu(x, features), (4,), (4,))
    return x.mean(1)


def c3d(pools, x):
    for features, window in ((16, (1, 2, 2)), (32, (2, 2, 2))):
        x = pools.max_pool(conv_relu(x, features), window, window)
    return x.mean((1, 2, 3))


NETWORKS = {
    "LeNet": (lenet, (128, 32, 32, 1)),
    "MNIST, average pools": (mnist, (64, 28, 28, 1)),
    "VGG": (vgg, (32, 32, 32, 3)),
    "IMPALA tower": (impala, (16, 64, 64, 3)),
    "ResNet stem": (resnet_stem, (4, 128, 128, 3)),
    "Inception blocks": (inception, (16, 28, 28, 32)),
    "DenseNet transitions": (densenet, (16, 32, 32, 32)),
    "SPPF": (sppf, (4, 20, 20, 256)),
    "M5 audio": (audio, (16, 16_000, 1)),
    "C3D video": (c3d, (4, 8, 32, 32, 3)),
}


class Network(nn.Module):
    body: object
    pools: object

    @nn.compact
    def __call__(self, x):
        return nn.Dense(10)(self.body(self.pools, x))


def _sliced(x, window, strides, padding="VALID"):
    """One cell of each window: no pool could cost less."""
    shape = jax.eval_shape(lambda x: nn.max_pool(x, window, strides, padding), x).shape
    steps = (1, *strides, 1)
    stops = [(size - 1) * step + 1 for size, step in zip(shape, steps, strict=True)]
    return jax.lax.slice(x, [0] * x.ndim, stops, steps)


SLICES = SimpleNamespace(max_pool=_sliced, avg_pool=_sliced)
# The pools of each contender, and whether it runs under `accelerate`.
CONTENDERS = {
    "JAX": (nn, False),
    OURS: (nn, True),
    "flax_compat": (flax_compat, False),
    "slices": (SLICES, False),
}


def _forward(network, parameters, x):
    return network.apply(parameters, x)


def _training(network, parameters, x):
    gradients = jax.grad(lambda p: jnp.mean(network.apply(p, x) ** 2))(parameters)
    return jax.tree.map(lambda p, g: p - 0.01 * g, parameters, gradients)


def _times(step, body, x):
    parameters, contenders = jax.jit(Network(body, nn).init)(jax.random.key(0), x), {}
    for name, (pools, accelerated) in CONTENDERS.items():
        with jaxpool.accelerate(accelerated):
            run = jax.jit(partial(step, Network(body, pools))).lower(parameters, x).compile()
        contenders[name] = Contender(lambda run=run: jax.block_until_ready(run(parameters, x)))
    # A step outlasts a race's burst, so one race has too few calls to tell 5% apart.
    races = [race(contenders, ["slices"], tolerance=1e-3) for _ in range(SETTINGS.rounds)]
    return {name: statistics.median(times[name] for times in races) for name in contenders}


def _rows():
    ratios = {
        "× JAX": ("JAX", OURS),
        "Of the ceiling": ("slices", OURS),
        "`flax_compat` × JAX": ("JAX", "flax_compat"),
        "`flax_compat` of the ceiling": ("slices", "flax_compat"),
    }
    found = {column: [] for column in ratios}
    for label, (body, shape) in [*NETWORKS.items()][SETTINGS.rows]:
        passes = [_times(step, body, jnp.asarray(normal(shape))) for step in (_forward, _training)]
        row = {"Network": label, "Input": dimensions(shape)}
        row |= {name: pair(*(times[name] for times in passes)) for name in CONTENDERS}
        for column, (theirs, ours) in ratios.items():
            found[column].append([times[theirs] / times[ours] for times in passes])
            row[column] = _ratios(found[column][-1])
        yield row
    yield from summary_rows(row, found, lambda *both: _ratios(both))


def _ratios(values):
    return " / ".join(f"{value:.2f}" for value in values)


def whole_networks():
    print_table("Whole networks, forward / training step; jaxpool is `accelerate`", _rows())


def _library_rows():
    images, labels = normal((64, 48, 48, 3)), np.arange(64) % libraries.CLASSES
    for model, module in [*libraries.MODELS.items()][SETTINGS.rows]:
        try:
            importlib.import_module(module)
        except ImportError:
            continue
        times = {}
        # A switch discards what was compiled, so the two cannot take turns.
        for name, accelerated in (("JAX", False), (OURS, True)):
            with jaxpool.accelerate(accelerated):
                times |= race({name: Contender(model(images, labels))}, unchecked=[name])
        yield {"Library": model.__name__} | times | {"× JAX": times["JAX"] / times[OURS]}


def unedited_models():
    print_table("A training step of one CNN in each library", _library_rows())


def _modelled(layer):
    """H100 microseconds for one of Flax's pools, forward and with the backward pass."""
    pool = partial(
        getattr(nn, f"{layer.kind}_pool"),
        window_shape=(layer.window,) * layer.rank,
        strides=(layer.stride,) * layer.rank,
        padding=((layer.pad, layer.pad),) * layer.rank,
    )
    x = jax.ShapeDtypeStruct((16 * layer.shape[0], *layer.shape[1:]), jnp.bfloat16)
    passes = h100.estimate(pool, x), h100.estimate(with_backward(pool), x, jax.eval_shape(pool, x))
    return [each.microseconds for each in passes]


def _modelled_rows():
    found = []
    for layer in [*cases.NETWORKS, *cases.NARROW][SETTINGS.rows]:
        theirs = _modelled(layer)
        with jaxpool.accelerate():
            ours = _modelled(layer)
        found.append(np.divide(theirs, ours))
        row = {"Layer": layer.label, "JAX": pair(*theirs), OURS: pair(*ours)}
        yield row | {"× JAX": _ratios(found[-1])}
    yield from summary_rows(row, {"× JAX": found}, lambda *both: _ratios(both))


def accelerate_gpu_model():
    if not h100.AVAILABLE:
        print("\nThe GPU model needs the `gpu-model` extra.")
        return
    print_table("Flax's pools under `accelerate`, modelled H100 microseconds", _modelled_rows())


if __name__ == "__main__":
    whole_networks()
