"""The linen and NNX layers."""

import dataclasses
import inspect
import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx, serialization
from numpy.testing import assert_array_equal

import jaxpool
from jaxpool import linen as linen_layers
from jaxpool import nnx as nnx_layers

from operations import over

pytestmark = pytest.mark.usefixtures("quick_compiler")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 8, 6, 3)).astype(np.float32)
MASK = RNG.random((2, 8, 6)) < 0.4
WINDOWS = {"pool_size": 3, "strides": 2, "padding": "same"}
EVEN = {"deterministic": True}

# For each family: its arguments, and the function that it must equal.
FAMILIES = {
    "MaxPooling": (WINDOWS | {"dilation": 2}, "max_pool"),
    "AveragePooling": (WINDOWS | {"padding": 1, "count_include_pad": True}, "avg_pool"),
    "LpPooling": (WINDOWS | {"p": np.inf, "ceil_mode": "caffe"}, "lp_pool"),
    "GlobalMaxPooling": ({}, "global_max_pool"),
    "GlobalAveragePooling": ({"keepdims": True}, "global_avg_pool"),
    "GlobalLpPooling": ({"p": 1}, "global_lp_pool"),
    "AdaptiveMaxPooling": ({"output_size": 2}, "adaptive_max_pool"),
    "AdaptiveAveragePooling": ({"output_size": 5}, "adaptive_avg_pool"),
    "StochasticPooling": (WINDOWS | EVEN, "stochastic_pool"),
    "FractionalMaxPooling": ({"output_size": 1, "pool_size": 2} | EVEN, "fractional_max_pool"),
    "FractionalAveragePooling": ({"ratio": 1.5} | EVEN, "fractional_avg_pool"),
    "BlurPooling": ({"filter_size": 2}, "blur_pool"),
    "GeMPooling": ({"p": 2.5}, "gem_pool"),
    "MedianPooling": (WINDOWS | {"padding_mode": "reflect"}, "median_pool"),
    "GlobalMedianPooling": ({}, "global_median_pool"),
    "ModePooling": (WINDOWS, "mode_pool"),
    "GlobalModePooling": ({}, "global_mode_pool"),
}


def public(api):
    return {name: cls for name, cls in vars(api).items() if name[-2:] in ("1D", "2D", "3D")}


def apply(layer, *arguments):
    if isinstance(layer, nn.Module):
        return layer.init_with_output(jax.random.key(0), *arguments)[0]
    return layer(*arguments)


def test_linen_and_nnx_hold_the_same_classes_with_the_same_arguments():
    def arguments(cls):
        parameters = inspect.signature(cls.__init__).parameters.values()
        return {
            p.name: (
                p.kind is p.KEYWORD_ONLY or index,
                p.default if p.name != "deterministic" else 0,
            )
            for index, p in enumerate(parameters)
            if p.name not in ("parent", "rngs")
        }

    ours, theirs = public(linen_layers), public(nnx_layers)
    assert ours.keys() == theirs.keys()
    assert {cls.__name__[:-2] for cls in ours.values()} == {
        *FAMILIES,
        "MaxUnpooling",
        "StatisticsPooling",
    }
    for name, cls in ours.items():
        assert (cls.__name__, cls.rank) == (theirs[name].__name__, int(name[-2]))
        assert cls.rank == theirs[name].rank and cls.__doc__ == theirs[name].__doc__
        assert arguments(cls) == arguments(theirs[name])
        assert arguments(cls)["name"] == (True, None)


@pytest.mark.parametrize("family", FAMILIES)
@over(("rank", "data_format"), [(1, "NCW"), (2, None), (3, "channels_last")], [(1, "NCW")])
def test_a_layer_is_its_function(api, family, rank, data_format):
    options, function = FAMILIES[family]
    axes, channel = ((3,), 2) if rank == 1 else (tuple(range(3 - rank, 3)), 3)
    mask = X.take(0, channel) > 0
    # GeM's exponent is a parameter of its layer, and so an array.
    given = options | ({"p": jnp.float32(options["p"])} if function == "gem_pool" else {})
    expected = getattr(jaxpool, function)(X, axes=axes, mask=np.expand_dims(mask, channel), **given)
    layer = getattr(api, f"{family}{rank}D")(**options, data_format=data_format)
    assert_array_equal(apply(layer, X, mask), expected, strict=True)
    assert layer.compute_output_shape(X.shape) == expected.shape
    config = json.loads(json.dumps(layer.get_config(), allow_nan=False))
    assert config == layer.get_config() == type(layer).from_config(config).get_config()


def test_arguments_are_checked_and_made_tuples(api):
    layer = api.MaxPool2D([2, 2], padding="SAME", data_format="NHWC")
    assert (layer.pool_size, layer.strides, layer.padding) == ((2, 2), (2, 2), "same")
    assert len({layer, api.MaxPooling2D(padding="same"), api.MaxPooling2D(3)}) == 2
    assert layer.get_config() == {
        "pool_size": [2, 2],
        "strides": [2, 2],
        "padding": "same",
        "data_format": "channels_last",
    }
    for build, name in [
        (lambda: api.AvgPool2D((2, 2, 2)), "pool_size"),
        (lambda: api.LpPooling1D(2, p=-1), "`p`"),
        (lambda: api.GeMPooling1D(p=np.inf), "`p`"),
        (lambda: api.GlobalMaxPool2D("NCW"), "data_format"),
        (lambda: api.MaxPool1D(dtype="int8"), "dtype"),
        (lambda: api.MaxPool1D.from_config({"poolsize": 2}), "poolsize"),
    ]:
        with pytest.raises(ValueError, match=name):
            build()
    with pytest.raises(TypeError):
        api.MaxPool2D(2, 2, "valid", None, "a_name")


def test_unknown_sizes(api):
    shape = (None, None, 9, 3)
    assert api.MaxPool2D().compute_output_shape(shape) == (None, None, 4, 3)
    assert (
        api.MaxPool2D(return_indices=True).compute_output_shape(shape) == ((None, None, 4, 3),) * 2
    )
    assert api.GlobalAvgPool2D().compute_output_shape(shape) == (None, 3)
    assert api.AdaptiveMaxPooling2D((2, None)).compute_output_shape(shape) == (None, 2, 9, 3)
    assert api.MaxUnpooling2D().compute_output_shape(shape, (5, 18)) == (None, 5, 18, 3)


def test_compute_mask(api):
    layer, expected = api.AvgPool2D(2), jaxpool.pool_mask(MASK, (2, 2))
    assert_array_equal(layer.compute_mask(X, MASK), expected, strict=True)
    assert_array_equal(layer.compute_mask(X, MASK[..., None]), expected[..., None], strict=True)
    assert_array_equal(api.StochasticPooling2D(2).compute_mask(X, MASK), expected)
    assert_array_equal(api.MaxPool2D(return_indices=True).compute_mask(X, MASK), expected)
    assert layer.compute_mask(X) is None and api.GlobalMaxPool2D().compute_mask(X, MASK) is None
    with pytest.raises(ValueError, match="same key"):
        api.FractionalMaxPooling2D(3).compute_mask(X, MASK)


@pytest.mark.parametrize("family", [name for name in FAMILIES if not name.startswith("G")])
def test_the_next_mask_holds_the_windows_that_keep_a_cell(family):
    layer = getattr(linen_layers, f"{family}2D")(**FAMILIES[family][0])
    # The last cell is kept, so no window lies past an example's end.
    mask = np.zeros((2, 8, 6, 1), bool)
    mask[:, -1, -1] = mask[0, 1, 1] = True
    reached = np.isnan(layer(np.where(mask, np.float32(np.nan), 1), mask))
    assert_array_equal(layer.compute_mask(X, mask), reached)


def test_indices_and_unpooling_without_init(api):
    values, indices = api.MaxPooling2D(return_indices=True)(X)
    restored = api.MaxUnpooling2D()(values, indices, X.shape[1:3])
    assert_array_equal(restored, np.where(np.repeat(np.repeat(values, 2, 1), 2, 2) == X, X, 0))


def test_dtype_policies(api):
    def policy(name):
        config = {
            "trainable": False,
            "activity_regularizer": {"class_name": "L2", "config": {"l2": 0.1}},
            "dtype": {"class_name": "DTypePolicy", "config": {"name": name}},
        }
        return api.MaxPool2D.from_config(config)

    half = X.astype(jnp.bfloat16)
    assert policy("mixed_float16")(X).dtype == np.float16
    assert policy("float32") == api.MaxPool2D() and policy("float32")(half).dtype == half.dtype
    stored = api.MaxPool2D(dtype=jnp.float32).get_config()
    assert api.MaxPool2D.from_config(stored)(half).dtype == np.float32
    with pytest.raises(ValueError, match="int8_from_float32"):
        policy("int8_from_float32")
    with pytest.raises(ValueError, match="x64"):
        policy("float64")(X)


def test_linen_leaves_automatic_names_out():
    configs = []

    class Inline(nn.Module):
        @nn.compact
        def __call__(self):
            layers = linen_layers.MaxPool2D(), linen_layers.MaxPool2D(name="stem")
            configs.extend(layer.get_config() for layer in layers)

    class InSetup(nn.Module):
        def setup(self):
            self.pool, self.stack = linen_layers.MaxPool2D(), [linen_layers.MaxPool2D()]

        def __call__(self):
            configs.extend(layer.get_config() for layer in (self.pool, *self.stack))

    Inline().apply({})
    InSetup().apply({})
    assert [config.get("name") for config in configs] == [None, "stem", None, None]


def test_a_linen_subclass_may_add_fields():
    class Scaled(linen_layers.MaxPooling2D):
        factor: float = 2.0

        def __call__(self, inputs):
            return self.factor * super().__call__(inputs)

    assert_array_equal(Scaled(factor=3.0)(X), 3 * jaxpool.max_pool2d(X, 2))
    assert "factor" in {field.name for field in dataclasses.fields(Scaled)}


@pytest.mark.lenient
def test_a_linen_model():
    model = nn.Sequential(
        [
            nn.Conv(4, (1, 1)),
            linen_layers.MaxPooling2D(2, 1),
            linen_layers.StochasticPooling2D(2, deterministic=False),
            linen_layers.GeMPooling2D(),
        ]
    )
    rngs = {"params": jax.random.key(0), "dropout": jax.random.key(1)}
    variables = model.init(rngs, X)
    assert variables["params"]["layers_3"] == {"exponent": np.float32(3)}
    table = model.tabulate(rngs, X, console_kwargs={"width": 200})
    assert "MaxPooling2D" in table and "StochasticPooling2D" in table
    run = jax.jit(
        lambda variables, seed: model.apply(variables, X, rngs={"dropout": jax.random.key(seed)})
    )
    blank = jax.tree.map(jnp.zeros_like, variables)
    restored = serialization.from_bytes(blank, serialization.to_bytes(variables))
    assert_array_equal(run(restored, 1), run(variables, 1))
    assert not np.array_equal(run(variables, 1), run(variables, 2))
    assert jax.grad(lambda v: run(v, 1).sum())(variables)["params"]["layers_3"]["exponent"] > 0


def test_linen_randomness_follows_dropout():
    layer, key = linen_layers.StochasticPooling2D(2), jax.random.key(0)
    assert_array_equal(
        layer(X, deterministic=False, rng=key), jaxpool.stochastic_pool(X, (2, 2), key=key)
    )
    assert_array_equal(
        layer(X, deterministic=True), jaxpool.stochastic_pool(X, (2, 2), deterministic=True)
    )
    with pytest.raises(ValueError, match="deterministic"):
        layer(X)


@pytest.mark.lenient
def test_an_nnx_model(tmp_path):
    import orbax.checkpoint as ocp

    def build(seed):
        rngs = nnx.Rngs(seed)
        return nnx.Sequential(
            nnx.Conv(3, 4, (1, 1), rngs=rngs),
            nnx_layers.MaxPooling2D(2, 1),
            nnx_layers.MaxPooling2D(2, 1),
            nnx_layers.StochasticPooling2D(2, 1, rngs=rngs),
            nnx_layers.FractionalMaxPooling2D(2, rngs=rngs),
            nnx_layers.GeMPooling2D(p=2 + seed),
        )

    model, other, run = build(0), build(1), nnx.jit(lambda model: model(X))
    assert "MaxPooling2D" in nnx.tabulate(model, X, console_kwargs={"width": 250})
    assert not np.array_equal(run(model), run(model))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "model", nnx.state(model))
        checkpointer.wait_until_finished()
        nnx.update(other, checkpointer.restore(tmp_path / "model", nnx.state(other)))
    assert_array_equal(run(other), run(model))
    evaluated = run(nnx.view(model, deterministic=True))
    model.eval()
    assert_array_equal(run(model), evaluated)
    gradients = nnx.grad(lambda model: model(X).sum())(model)
    assert gradients["layers"][5]["exponent"][...] > 0


def test_nnx_randomness_follows_dropout():
    layer, key = nnx_layers.StochasticPooling2D(2), jax.random.key(0)
    assert_array_equal(layer(X, rngs=key), jaxpool.stochastic_pool(X, (2, 2), key=key))
    assert_array_equal(layer(X, rngs=nnx.Rngs(3)), layer(X, rngs=nnx.Rngs(3)))
    with pytest.raises(ValueError, match="`rngs` is None"):
        layer(X)


def test_gem_keeps_the_dtype(api):
    assert apply(api.GeMPooling2D(), X.astype(jnp.bfloat16)).dtype == jnp.bfloat16


@pytest.mark.parametrize(
    ("data_format", "keepdims"), [("NWC", False), ("NCW", False), ("NCW", True)]
)
def test_mean_and_deviation_side_by_side(api, data_format, keepdims):
    x, layer = X[0, :, :4], api.StatisticsPooling1D(data_format, keepdims, ddof=1)
    steps, channels = data_format.index("W"), data_format.index("C")
    kept = x.take([0, 1], steps)
    both = np.concatenate(
        [kept.mean(steps, keepdims=True), kept.std(steps, ddof=1, keepdims=True)], channels
    )
    expected = both if keepdims else both.squeeze(steps)
    np.testing.assert_allclose(layer(x, lengths=2), expected, 1e-5, 1e-6, strict=True)
    assert layer.compute_output_shape(x.shape) == expected.shape
    assert type(layer).from_config(layer.get_config()) == layer
