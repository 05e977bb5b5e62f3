"""A SegNet-style autoencoder in NNX: the decoder unpools with the encoder's indices."""

import itertools

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from jaxpool.nnx import MaxPooling2D, MaxUnpooling2D


class SegNet(nnx.Module):
    def __init__(self, widths, rngs):
        steps = list(itertools.pairwise(widths))
        self.encoders = nnx.List([nnx.Conv(a, b, (3, 3), rngs=rngs) for a, b in steps])
        self.decoders = nnx.List([nnx.Conv(b, a, (3, 3), rngs=rngs) for a, b in steps[::-1]])
        self.pool = MaxPooling2D(2, padding="same", return_indices=True)
        self.unpool = MaxUnpooling2D()

    def __call__(self, x):
        switches = []
        for convolution in self.encoders:
            size = x.shape[1:3]
            x, indices = self.pool(nnx.relu(convolution(x)))
            switches.append((indices, size))
        for convolution in self.decoders:
            x = convolution(self.unpool(nnx.relu(x), *switches.pop()))
        return x


def blobs(count, side):
    centres = np.random.default_rng(0).uniform(4, side - 4, (2, count, 1, 1))
    rows, columns = np.mgrid[:side, :side]
    squared_distance = (rows - centres[0]) ** 2 + (columns - centres[1]) ** 2
    return jnp.float32(np.exp(-squared_distance / 18))[..., None]


@nnx.jit
def train_step(model, optimizer, images):
    loss, gradients = nnx.value_and_grad(lambda model: jnp.mean((model(images) - images) ** 2))(
        model
    )
    optimizer.update(model, gradients)
    return loss


def main():
    model, images = SegNet((1, 8, 16), nnx.Rngs(0)), blobs(16, side=23)
    optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
    losses = [float(train_step(model, optimizer, images)) for _ in range(150)]
    print(f"reconstruction error {losses[0]:.4f} -> {losses[-1]:.4f}")
    assert losses[-1] < losses[0] / 5, "the autoencoder did not learn"


if __name__ == "__main__":
    main()
