"""Data-parallel training, and one large image split by rows, on every device that JAX finds.

Without an accelerator it makes four CPU devices. On several hosts, run it on each with `--hosts`.
"""

import argparse
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import P
from jax.sharding import AxisType

import jaxpool
from jaxpool.linen import GlobalAveragePooling2D, MaxPooling2D


def train_data_parallel():
    model = nn.Sequential(
        [nn.Conv(16, (3, 3)), nn.relu, MaxPooling2D(3, 2, 1), GlobalAveragePooling2D(), nn.Dense(1)]
    )
    count = 8 * jax.device_count()
    contrast = np.linspace(0.2, 2, count, dtype=np.float32)[:, None]
    images = np.random.default_rng(0).standard_normal((count, 32, 32, 3), np.float32)
    images, contrast = jax.device_put((images * contrast[..., None, None], contrast), P("devices"))

    @jax.jit
    def step(parameters, images, targets):
        loss, gradients = jax.value_and_grad(
            lambda parameters: jnp.mean((model.apply(parameters, images) - targets) ** 2)
        )(parameters)
        return jax.tree.map(lambda p, g: p - 0.01 * g, parameters, gradients), loss

    parameters, losses = jax.jit(model.init)(jax.random.key(0), images), []
    for _ in range(30):
        parameters, loss = step(parameters, images, contrast)
        losses.append(float(loss))
    print(f"data parallel: loss {losses[0]:.3f} -> {losses[-1]:.3f}")
    assert losses[-1] < losses[0] / 2, "the loss did not fall"


def differentiate_a_large_image():
    shape = (1, 256 * jax.device_count(), 1024, 8)
    image = jax.device_put(np.random.default_rng(0).random(shape, np.float32), P(None, "devices"))

    def energy(image):
        peaks = jaxpool.max_pool2d(image, 3, strides=2, padding=1)
        return jnp.sum(jaxpool.avg_pool2d(peaks, 3, strides=1, padding="same") ** 2)

    gradient = jax.jit(jax.grad(energy)).lower(image).compile()
    exchanges = set(re.findall(r"all-gather|all-to-all|collective-permute", gradient.as_text()))
    print(f"large image: gradient sharded as {gradient(image).sharding.spec}, using {exchanges}")
    assert exchanges <= {"collective-permute"}, "more than halos moved between devices"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", action="store_true", help="join the other hosts of a cluster")
    jax.config.update("jax_num_cpu_devices", 4)
    if parser.parse_args().hosts:
        jax.distributed.initialize()
    print(f"{jax.device_count()} devices of kind {jax.devices()[0].device_kind}")
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("devices",), (AxisType.Auto,))):
        train_data_parallel()
        differentiate_a_large_image()


if __name__ == "__main__":
    main()
