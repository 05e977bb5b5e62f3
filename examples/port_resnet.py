"""Ports a pretrained ResNet-18 from PyTorch to Flax, and checks that the logits agree.

It needs the `peers` extra, and downloads `timm/resnet18.a1_in1k` (47 MB) from Hugging Face.
"""

import flax.linen as nn
import jax
import numpy as np
import torch
import torch.nn.functional as F
from flax import traverse_util
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from skimage import data, transform

from jaxpool.linen import GlobalAveragePooling2D, MaxPooling2D

# Each residual block's name in the checkpoint, its width and its stride.
BLOCKS = [
    (f"layer{stage + 1}.{index}", 64 * 2**stage, 2 if stage and not index else 1)
    for stage in range(4)
    for index in range(2)
]
DOMESTIC_CATS = {
    281: "tabby",
    282: "tiger cat",
    283: "Persian",
    284: "Siamese",
    285: "Egyptian cat",
}


class ResNet18(nn.Module):
    # PyTorch pads the stem's pool by 1 on each side. "same" pads only the end, and shifts it.
    stem_padding: int | str = 1

    @nn.compact
    def __call__(self, x):
        def layer(x, conv, norm, width, size, stride):
            x = nn.Conv(width, (size, size), stride, size // 2, use_bias=False, name=conv)(x)
            return nn.BatchNorm(use_running_average=True, name=norm)(x)

        x = nn.relu(layer(x, "conv1", "bn1", 64, 7, 2))
        x = MaxPooling2D(3, strides=2, padding=self.stem_padding)(x)
        for name, width, stride in BLOCKS:
            y = nn.relu(layer(x, f"{name}.conv1", f"{name}.bn1", width, 3, stride))
            y = layer(y, f"{name}.conv2", f"{name}.bn2", width, 3, 1)
            if stride > 1:
                x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", width, 1, stride)
            x = nn.relu(x + y)
        return nn.Dense(1000, name="fc")(GlobalAveragePooling2D()(x))


def flax_variables(weights):
    flat = {}
    for key, value in weights.items():
        module, leaf = key.rsplit(".", 1)
        if leaf.startswith("running_"):
            flat["batch_stats", module, leaf.removeprefix("running_")] = value
        elif leaf == "weight" and value.ndim > 1:
            flat["params", module, "kernel"] = np.moveaxis(value, (0, 1), (-1, -2))
        elif leaf in ("weight", "bias"):
            flat["params", module, "scale" if leaf == "weight" else leaf] = value
    return traverse_util.unflatten_dict(flat)


def torch_logits(weights, images):
    tensors = {key: torch.tensor(value) for key, value in weights.items()}

    def layer(x, conv, norm, stride):
        kernel = tensors[f"{conv}.weight"]
        statistics = (
            tensors[f"{norm}.{k}"] for k in ("running_mean", "running_var", "weight", "bias")
        )
        return F.batch_norm(F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

    x = layer(torch.tensor(images).movedim(3, 1), "conv1", "bn1", 2).relu()
    x = F.max_pool2d(x, 3, stride=2, padding=1)
    for name, _, stride in BLOCKS:
        y = layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        if stride > 1:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = (x + layer(y, f"{name}.conv2", f"{name}.bn2", 1)).relu()
    features = F.adaptive_avg_pool2d(x, 1).flatten(1)
    return F.linear(features, tensors["fc.weight"], tensors["fc.bias"]).numpy()


def photograph():
    square = transform.resize(data.chelsea()[:, 75:375], (224, 224))
    return np.float32((square - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])[None]


def main():
    # Accelerators multiply float32 with fewer bits unless asked not to.
    jax.config.update("jax_default_matmul_precision", "highest")
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    images, variables = photograph(), flax_variables(weights)
    expected = torch_logits(weights, images)
    ported, shifted = (jax.jit(ResNet18(pad).apply)(variables, images) for pad in (1, "same"))
    best = int(ported.argmax())
    print(f"ImageNet class {best}: {DOMESTIC_CATS.get(best, 'not a cat')}")
    print(f"largest difference from PyTorch's logits: {abs(ported - expected).max():.1e}")
    print(f'with padding="same" in the stem instead: {abs(shifted - expected).max():.1e}')
    np.testing.assert_allclose(ported, expected, rtol=0, atol=1e-4)
    assert best in DOMESTIC_CATS


if __name__ == "__main__":
    main()
