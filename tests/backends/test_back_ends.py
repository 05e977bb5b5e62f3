"""What each back end traces to, and that the choice among them reaches every interface."""

import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

import jaxpool
from jaxpool import flax_compat, interop, linen
from jaxpool._reductions.scans import Running

from forms import BACKENDS, FORMS, under
from operations import SHAPE, data, energy, over_operations

pytestmark = pytest.mark.usefixtures("quick_compiler")
close = partial(chex.assert_trees_all_close, rtol=1e-5, atol=1e-5)
OURS = "pool_kernel"


@over_operations(by_default="common options")
def test_lax_traces_to_stock_primitives_only(op):
    x, mask = data()
    step = jax.value_and_grad(energy(op))
    with jaxpool.implementation("lax"):
        assert OURS not in str(jax.make_jaxpr(step)(x, mask))
    # The derivative rules are traced after the block has ended.
    assert OURS not in str(jax.make_jaxpr(jax.grad(under("lax")(energy(op))))(x, mask))


@pytest.mark.parametrize("name", ["max_pool", "global_max_pool", "adaptive_max_pool", "lp_pool"])
def test_lax_keeps_the_tie_rule_at_second_order_through_scan(name):
    pool = partial(getattr(jaxpool, name), axes=0)
    sizes = () if name.startswith("global") else (2,)

    def loss(x):
        return lax.scan(lambda _, row: (None, pool(row, *sizes) ** 2), None, x[None])[1].sum()

    x = np.float32([3, 3, 1, 2, 2])
    close(under("lax")(jax.hessian(loss))(x), jax.jit(jax.hessian(loss))(x))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_lax_tells_the_extreme_floats_apart(dtype):
    limits = jnp.finfo(dtype)
    below = np.nextafter(limits.max, np.zeros((), limits.dtype))
    ascending = [-np.inf, limits.min, -1, 0, 1, 1 + limits.eps, below, limits.max, np.inf, np.nan]
    x = np.stack([np.array(each, limits.dtype) for each in (ascending[:-1], ascending[1:])], 1)
    pool = partial(jaxpool.max_pool, pool_size=2, axes=1, padding=((0, 2),))
    gradient = under("lax")(jax.grad(lambda x: pool(x)[:, 0].astype(np.float32).sum()))(x)
    assert_array_equal(np.float32(gradient), [[0, 1]] * len(x))


def test_the_choice_reaches_every_interface_through_jits_cache():
    x = jnp.ones(SHAPE)
    for pool in (
        linen.MaxPooling2D(),
        partial(flax_compat.avg_pool, window_shape=(2, 2)),
        interop.from_mxnet({"pool_type": "lp", "p_value": 3, "kernel": (2, 2)}),
    ):
        traced = jax.jit(lambda x, pool=pool: pool(x)).trace
        assert OURS in str(traced(x).jaxpr)
        with jaxpool.implementation("LAX"):
            assert OURS not in str(traced(x).jaxpr)


def test_bad_choices_are_refused():
    with pytest.raises(ValueError, match="'cudnn' is unknown"):
        jaxpool.implementation("cudnn")
    traced = under("cpu")(partial(jaxpool.max_pool2d, pool_size=2)).trace(jnp.ones(SHAPE))
    with pytest.raises(ValueError, match="only on a CPU"):
        traced.lower(lowering_platforms=("cuda",))


def test_the_library_works_without_the_cpus_folder(tmp_path):
    package = Path(jaxpool.__file__).parent
    shutil.copytree(package, tmp_path / "jaxpool", ignore=shutil.ignore_patterns("cpu"))
    code = (
        "import jax, jaxpool; x = jax.numpy.array([1., 5, 4, 2]); print(jaxpool.__file__, "
        "jax.grad(lambda x: jaxpool.max_pool(x, 2, axes=0).sum())(x).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.startswith(str(tmp_path)) and "[0.0, 1.0, 1.0, 0.0]" in printed


def test_programs_show_the_users_name_and_equal_calls_have_equal_kernels():
    def program(pool, **options):
        jax.clear_caches()
        return jax.make_jaxpr(partial(pool, **options))(jnp.ones(SHAPE))

    for name in ("max_pool", "min_pool"):
        assert re.search(rf"name={name}\b", str(program(getattr(jaxpool, name), pool_size=(2, 2))))
    first, second = (
        program(jaxpool.max_pool, pool_size=(2, 2)).eqns[0].params["jaxpr"].eqns[0].params
        for _ in range(2)
    )
    assert first == second and first["kernel"] is not second["kernel"]


# Given its `scores`, top-k is linear too.
@over_operations(lambda op: not op.linear and ":scores" not in op.name, by_default="extremes norms")
def test_a_pool_that_is_not_linear_has_no_transpose(op):
    x, mask = data()
    with pytest.raises((TypeError, RuntimeError, AssertionError)):
        jax.linear_transpose(partial(op, mask=mask), x)(jnp.ones_like(jax.eval_shape(op, x)))


def test_a_missing_transpose_is_explained():
    x = jnp.ones(4)
    with pytest.raises(TypeError, match="not linear"):
        jax.linear_transpose(partial(jaxpool.max_pool, pool_size=2, axes=0), x)(x[:2])
    spread = jax.linear_transpose(partial(jaxpool.sum_pool, pool_size=2, axes=0), x)
    assert spread(jnp.array([1.0, 2.0]))[0].tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize("form, rows", [*((f, 2) for f in (*BACKENDS, "mesh")), ("fused", 200)])
@pytest.mark.parametrize(
    "op, ufunc, dim, reverse",
    [("add", np.add, 1, False), ("max", np.maximum, 0, False), ("min", np.minimum, 2, True)],
)
def test_a_running_reduction_starts_afresh_in_each_row(form, rows, op, ufunc, dim, reverse):
    x = np.random.default_rng(0).integers(-99, 99, (rows, 3, 17, 40), np.int32)
    turned = partial(np.flip, axis=dim + 1) if reverse else np.asarray
    found = FORMS[form](jax.vmap(Running(dim, op, reverse)))(x)
    assert_array_equal(found, turned(ufunc.accumulate(turned(x), dim + 1)))
