"""Against OpenCV's reader of Caffe models."""

import numpy as np
import pytest
from hypothesis import given, note, settings
from numpy.testing import assert_allclose

from jaxpool.interop import from_caffe

from strategies import generators, ints, one_of, tied


@pytest.mark.peer
@settings(max_examples=40)
@given(rng=generators)
def test_caffe_layers(peer, rng):
    x, window, strides = (
        tied(rng, (2, 3, *ints(rng, 5, 11, 2))),
        ints(rng, 2, 4, 2),
        ints(rng, 1, 2, 2),
    )
    # OpenCV drops a last window axis by axis, so it follows Caffe only if both or none is padded.
    pads = one_of(rng, (0, 0), [int(rng.integers(1, k)) for k in window])
    fields = "".join(
        f"{name}_h: {height} {name}_w: {width} "
        for name, (height, width) in (("kernel", window), ("stride", strides), ("pad", pads))
    )
    fields = one_of(rng, fields, fields, fields + "ceil_mode: false", "global_pooling: true")
    layer = f"""layer {{ name: "pool" type: "Pooling" bottom: "data" top: "pool"
        pooling_param {{ pool: {one_of(rng, "MAX", "AVE")} {fields} }} }}"""
    note(layer)
    net = peer("cv2").dnn.readNetFromCaffe(
        np.frombuffer(f'input: "data" {layer}'.encode(), np.uint8)
    )
    net.setInput(x)
    assert_allclose(from_caffe(layer)(x), net.forward(), atol=1e-6, strict=True)
