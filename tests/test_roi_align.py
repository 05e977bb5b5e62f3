import itertools
import math

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

import jaxpool

from forms import FORMS
from strategies import generators, ints, one_of


def axis_weights(low, high, bins, cells, ratio, aligned):
    """`(bins, cells)`: the mean bilinear weight of each cell among the samples of each bin."""
    length = (high - low if aligned else max(high - low, 1)) / bins
    count, weights = ratio or math.ceil(length), np.zeros((bins, cells))
    for i, sample in itertools.product(range(bins), range(count)):
        position = low - aligned / 2 + (i + (sample + 0.5) / count) * length
        if -1 <= position <= cells:
            distance = abs(np.arange(cells) - np.clip(position, 0, cells - 1))
            weights[i] += np.maximum(1 - distance, 0) / count
    return weights


@settings(max_examples=12)
@given(generators)
def test_against_the_definition(rng):
    x = rng.normal(size=(2, *ints(rng, 1, 12, 2), 3)).astype(np.float32)
    corners = rng.uniform(-4, 12, (6, 2))
    boxes = np.hstack([corners, corners + rng.uniform(-1, 14, (6, 2))]).astype(np.float32)
    boxes[0] += [-90, -50, 70, 60]
    images, bins = rng.integers(2, size=6), ints(rng, 1, 4, 2)
    ratio, aligned = one_of(rng, 0, 0, 1, 2, 3), one_of(rng, False, True)
    cotangent = rng.normal(size=(6, *bins, 3)).astype(np.float32)
    expected, gradient = np.zeros(cotangent.shape), np.zeros(x.shape)
    for k, (left, top, right, bottom) in enumerate(boxes.astype(float) * 0.5):
        down = axis_weights(top, bottom, bins[0], x.shape[1], ratio, aligned)
        across = axis_weights(left, right, bins[1], x.shape[2], ratio, aligned)
        expected[k] = np.einsum("ih,jw,hwc->ijc", down, across, x[images[k]])
        gradient[images[k]] += np.einsum("ih,jw,ijc->hwc", down, across, cotangent[k])

    def both(x, boxes, images):
        options = {"spatial_scale": 0.5, "sampling_ratio": ratio, "aligned": aligned}
        y, pullback = jax.vjp(lambda x: jaxpool.roi_align(x, boxes, images, bins, **options), x)
        return y, pullback(cotangent)[0]

    results = FORMS[one_of(rng, "alone", "alone", "cuda")](both)(x, boxes, images)
    assert_allclose(results[0], expected, atol=1e-4)
    assert_allclose(results[1], gradient, atol=1e-4)


@pytest.mark.parametrize("mode", ["avg", "onnx_max"])
def test_padding_boxes_and_absurd_boxes(mode):
    x = np.full((2, 4, 4, 1), np.nan, np.float32)
    x[1] = 1
    boxes = np.float32([[0, 0, 3, 3], [0, 0, 3, 3], [9, 9, 12, 12], [np.nan] * 4, [0, 0, 1e9, 1e9]])
    result = jaxpool.roi_align(x, boxes, np.int32([-1, 2, 0, 0, 1]), 1, mode=mode).ravel()
    assert_array_equal(result[:4], 0)
    assert 0 < result[4] <= 1


def test_layouts_and_no_boxes():
    x, boxes = np.random.default_rng(0).random((5, 6, 3), np.float32), np.float32([[1, 0, 4, 4]])
    expected = jaxpool.roi_align(x[None], boxes, [0], (2, 3))
    first = jaxpool.roi_align(np.moveaxis(x, 2, 0), boxes, None, (2, 3), "NCHW")
    assert_allclose(np.moveaxis(first, 1, 3), expected, rtol=1e-6)
    assert jaxpool.roi_align(x, boxes[:0], None, 2).shape == (0, 2, 2, 3)


@pytest.mark.parametrize("ratio", [0, 2])
def test_memory_follows_the_output(ratio):
    def loss(x, boxes):
        return (jaxpool.roi_align(x, boxes, None, 7, sampling_ratio=ratio) ** 2).sum()

    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((200, 200, 64), (500, 4))]
    used = jax.jit(jax.grad(loss)).lower(*shapes).compile().memory_analysis().temp_size_in_bytes
    assert used < 4 * 4 * (200 * 200 * 64 + 500 * 49 * 64)
