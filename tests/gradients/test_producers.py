"""A pool in one program with what makes its input, which XLA may compute more than once."""

import trials
from forms import BACKENDS
from operations import over_operations, over_pairs

LAYER_NORM, RMS_NORM, PRODUCT = trials.PRODUCERS
USUAL = [(LAYER_NORM, "fused"), (LAYER_NORM, "lax"), (RMS_NORM, "cpu"), (PRODUCT, "cpu")]


@over_pairs(("producer", "backend"), trials.PRODUCERS, BACKENDS, USUAL)
@over_operations(by_default="common")
def test_values_indices_and_gradients_are_those_of_the_finished_array(op, producer, backend):
    dtype = "bfloat16" if producer == PRODUCT else "float32"
    assert trials.behind_a_producer(op, backend, producer, dtype, producer == RMS_NORM) == []
