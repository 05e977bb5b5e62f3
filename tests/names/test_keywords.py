"""A wrong keyword is refused with the right one, and every form of a pool takes its options."""

import inspect

import numpy as np
import pytest

import jaxpool
from jaxpool import flax_compat
from jaxpool._ops.keywords import keywords_of

X = np.ones((2, 4, 4, 3), np.float32)
SHARED = {"mask", "lengths", "segment_ids", "num_segments", "weights", "min_count", "fill_value"}


@pytest.mark.parametrize(
    ("function", "wrong", "right"),
    [
        (jaxpool.max_pool, "kernel_size", "pool_size"),
        (jaxpool.max_pool2d, "stride", "strides"),
        (jaxpool.avg_pool2d, "window_shape", "pool_size"),
        (jaxpool.min_pool1d, "ksize", "pool_size"),
        (jaxpool.blur_pool2d, "kernel_size", "filter_size"),
        (jaxpool.global_max_pool, "dim", "axes"),
        (jaxpool.global_avg_pool, "axis", "axes"),
        (jaxpool.global_last_pool, "axes", "axis"),
        (jaxpool.global_avg_pool2d, "keepdim", "keepdims"),
        (jaxpool.max_unpool, "outputsize", "output_size"),
        (jaxpool.var_pool, "weight", "weights"),
        (jaxpool.roi_align, "size", "output_size"),
        (jaxpool.roi_pool, "layout", "data_format"),
        (jaxpool.multiscale_roi_align, "spatial_scale", "spatial_scales"),
        (flax_compat.max_pool, "kernel_size", "window_shape"),
    ],
)
def test_a_function_names_the_keyword_that_was_meant(function, wrong, right):
    message = f"`{function.__name__}` takes no `{wrong}`. Did you mean `{right}`?"
    with pytest.raises(TypeError) as caught:
        function(X, **{wrong: 2})
    assert str(caught.value) == f"{message} (The input has shape (2, 4, 4, 3).)"


def test_an_option_that_a_pool_lacks_is_refused_with_no_guess(api):
    for pool in (jaxpool.global_max_pool2d, api.GlobalMaxPooling2D()):
        with pytest.raises(TypeError, match=r"takes no `weights`\.(?! Did)"):
            pool(X, weights=X)


def test_a_layer_names_the_keyword_that_was_meant(api):
    with pytest.raises(TypeError, match=r"MaxPooling2D.* no `stride`. Did you mean `strides`"):
        api.MaxPooling2D(2, stride=2)
    with pytest.raises(TypeError, match="Did you mean `pool_size`"):
        api.AveragePooling1D(kernel_size=2)
    with pytest.raises(TypeError, match="Did you mean `keepdims`"):
        api.GeMPooling2D(keepdim=True)
    with pytest.raises(TypeError, match="Did you mean `lengths`"):
        api.MaxPooling2D()(X, length=2)
    with pytest.raises(TypeError, match=r"Did you mean `rngs?`"):
        api.StochasticPooling2D(2)(X, key=0)


@pytest.mark.parametrize("name", [name for name in jaxpool.__all__ if name.endswith("2d")])
def test_a_ranked_form_takes_the_arguments_of_its_function(name):
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [p for p in found if p.name not in ("axes", "name", "data_format")]

    generic = name.removesuffix("2d").replace("pooling", "pool").replace("average", "avg")
    assert parameters(getattr(jaxpool, name)) == parameters(getattr(jaxpool, generic))


@pytest.mark.parametrize(
    ("layer", "function"),
    [
        ("MaxPooling", jaxpool.max_pool),
        ("AveragePooling", jaxpool.avg_pool),
        ("LpPooling", jaxpool.lp_pool),
        ("MedianPooling", jaxpool.median_pool),
        ("ModePooling", jaxpool.mode_pool),
        ("GlobalModePooling", jaxpool.global_mode_pool),
        ("StochasticPooling", jaxpool.stochastic_pool),
        ("BlurPooling", jaxpool.blur_pool),
        ("GlobalMaxPooling", jaxpool.global_max_pool),
        ("GlobalAveragePooling", jaxpool.global_avg_pool),
        ("GlobalLpPooling", jaxpool.global_lp_pool),
        ("GlobalMedianPooling", jaxpool.global_median_pool),
        ("StatisticsPooling", jaxpool.global_std_pool),
        ("GeMPooling", jaxpool.gem_pool),
        ("AdaptiveMaxPooling", jaxpool.adaptive_max_pool),
        ("AdaptiveAveragePooling", jaxpool.adaptive_avg_pool),
        ("FractionalMaxPooling", jaxpool.fractional_max_pool),
        ("FractionalAveragePooling", jaxpool.fractional_avg_pool),
        ("MaxUnpooling", jaxpool.max_unpool),
    ],
)
def test_a_layer_takes_the_options_of_its_function(api, layer, function):
    cls, theirs = getattr(api, f"{layer}2D"), keywords_of(function)
    assert keywords_of(cls.__call__) & SHARED == theirs & SHARED
    ours = keywords_of(cls.__call__) | keywords_of(cls.__init__)
    assert ("padding_mode" in ours) == ("padding_mode" in theirs)
