"""Sharded inputs: the same values, and no more communication than the operation needs."""

import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, note, settings
from jax import P
from jax.sharding import AxisType

import jaxpool

import trials
from definitions import blur, unfolded
from forms import BACKENDS
from operations import data, entry, over_operations, over_pairs
from sharding import (
    AXIS_TYPES,
    KINDS,
    close,
    collectives,
    collectives_on_any_mesh,
    mesh_of,
    there_and_back,
)
from strategies import generators, ints, one_of, tied

pytestmark = pytest.mark.usefixtures("quick_compiler")
AUTO, EXPLICIT = KINDS


@over_operations(by_default="common")
def test_batch_and_channels_need_no_communication(op):
    spec = ("a" if op.per_image else None, None, None, "b")
    assert collectives_on_any_mesh(op, spec, *data()) == set()


@over_operations(lambda op: op.windowed, by_default="common sums")
def test_a_pooled_axis_exchanges_halos_only(op):
    found = collectives_on_any_mesh(op, (None, ("a", "b")), *data(shape=(2, 32, 6, 4)))
    assert found <= {"collective-permute"}


@pytest.mark.parametrize("placing", [(3, 1, 1), (4, 2, 0)])
def test_a_max_whose_window_spans_two_strides_of_a_sharded_axis(placing):
    op, devices = entry("max_pool", *placing, axes=1), jax.devices("cpu")
    assert trials.on_a_mesh(op, "lax", AUTO, devices, (2, 28, 2, 3)) == []


@over_pairs(
    ("backend", "kind"), BACKENDS, KINDS, [("cpu", EXPLICIT), ("fused", EXPLICIT), ("lax", AUTO)]
)
@over_operations(by_default="sums")
def test_devices_that_divide_the_input_but_not_the_output(op, backend, kind):
    rng, masked = np.random.default_rng(BACKENDS.index(backend)), backend != "cpu"
    devices = jax.devices("cpu")[: 4 if masked else 2]
    shape = trials.uneven_shape(op, len(devices), rng)
    assert trials.on_a_mesh(op, backend, kind, devices, shape, masked) == []


def random_uneven_case(rng):
    while True:
        devices, (window, stride) = one_of(rng, 2, 3, 4), ints(rng, 1, one_of(rng, 4, 7), 2)
        shape = (2, devices * int(rng.integers(2, 13)), one_of(rng, 1, 3), 2)
        placing = window, stride, one_of(rng, "valid", "same", "causal", window // 2)
        kind = one_of(rng, "sum", "sum", "avg", "max", "var", "lp", "logsumexp", "median")
        op = one_of(
            rng,
            *[entry(f"{kind}_pool", *placing, axes=1)] * 6,
            entry("sliding_windows", (window,), *placing[1:], axes=1, definition=unfolded),
            entry("blur_pool", (window,), stride, axes=1, definition=blur),
        )
        if window <= shape[1] and jax.eval_shape(op, np.zeros(shape)).shape[1] % devices:
            note(f"{op.name}{placing}")
            return op, jax.devices("cpu")[:devices], shape


@settings(max_examples=40)
@given(generators)
def test_random_windows_whose_output_the_devices_do_not_divide(rng):
    op, devices, shape = random_uneven_case(rng)
    backend, kind = one_of(rng, *BACKENDS), one_of(rng, *KINDS)
    assert trials.on_a_mesh(op, backend, kind, devices, shape) == []


@AXIS_TYPES
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("size", "devices", "placing"), [(10, 2, (3, 2, 1)), (48, 4, (4, 3))])
def test_a_strided_sum_that_the_devices_do_not_divide(size, devices, placing, backend, kind):
    op, devices = entry("sum_pool", *placing, axes=1), jax.devices("cpu")[:devices]
    assert trials.on_a_mesh(op, backend, kind, devices, (2, size, 1, 3)) == []


@AXIS_TYPES
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("placing", [(5, 1, "same"), (15, 1, "same"), (4, 4), (7, 2, 3), (3, 2)])
def test_halos_of_other_windows_on_both_axes(name, placing, kind):
    window, *rest = placing
    pool = getattr(jaxpool, name)
    # An odd output cannot leave `jit` sharded, so only the gradient does.
    op = jax.grad(lambda x, _: (pool(x, (window, window), *rest) ** 2).sum())
    x, _ = data(shape=(1, 64, 64, 2))
    found = collectives(op, kind, (None, "a", "b", None), x, None)
    # `Explicit` cannot split an odd output at all, so there it is gathered.
    assert found <= {"collective-permute"} or (placing == (3, 2) and kind == AxisType.Explicit)


def check_on_a_sharded_axis(name, options, x, devices, backend="auto"):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:devices], ("a",))

    def both(x):
        return jax.value_and_grad(
            lambda x: (getattr(jaxpool, name)(x, axes=1, **options) ** 2).sum()
        )(x)

    with jaxpool.implementation(backend):
        found = jax.jit(both)(jax.device_put(x, jax.NamedSharding(mesh, P(None, "a"))))
    close(jax.device_get(found), jax.device_get(jax.jit(both)(x)), rtol=1e-4, atol=1e-4)


def random_sharded_case(rng):
    devices, window = one_of(rng, 2, 4, 4), one_of(rng, *ints(rng, 1, 7, 5), 17)
    x = tied(rng, (2, devices * one_of(rng, 1, 1, 2, 3), 3))
    name, options = one_of(
        rng,
        *[(f"{kind}_pool", {}) for kind in ("max", "max", "avg", "avg", "var", "median")],
        ("lp_pool", {"p": 3}),
        ("blur_pool", {"filter_size": window}),
    )
    options["strides"] = ints(rng, 1, 6, 1)
    if name != "blur_pool":
        padding = one_of(rng, "same", "causal", ((window // 2, (window + 1) // 2),))
        options |= {"pool_size": window, "padding": padding, "ceil_mode": one_of(rng, False, True)}
        options["padding_mode"] = one_of(rng, None, None, None, "wrap", "reflect")
        options["dilation"] = one_of(rng, 1, 1, 2) if isinstance(padding, str) else 1
    return name, options, x, devices, one_of(rng, "auto", "auto", "fused", "lax")


@settings(max_examples=20)
@given(generators)
def test_random_windows_on_a_sharded_axis_down_to_one_cell_per_device(rng):
    case = random_sharded_case(rng)
    note(f"{case[:2]} {case[2].shape} {case[3:]}")
    check_on_a_sharded_axis(*case)


@pytest.mark.parametrize("backend", ["auto", "lax"])
@pytest.mark.parametrize(
    ("name", "window", "stride", "padding", "devices"),
    [("max_pool", 5, 5, 3, 4), ("max_pool", 2, 3, "same", 4), ("avg_pool", 6, 4, "causal", 2)],
)
def test_shards_shorter_than_the_stride(name, window, stride, padding, devices, backend):
    x = np.arange(1, 6 * devices + 1, dtype=np.float32).reshape(2, devices, 3)
    options = {"pool_size": window, "strides": stride, "padding": padding}
    check_on_a_sharded_axis(name, options, x, devices, backend)


@over_operations(lambda op: op.per_image, by_default="random")
def test_shard_map(op):
    (x, mask), mesh = data(), mesh_of(AxisType.Explicit)
    specs = P("a", None, None, "b"), P("a")

    def local(x, mask):
        return [part[None, None] for part in there_and_back(op)(x, mask)]

    placed = jax.device_put((x, mask), tuple(jax.NamedSharding(mesh, spec) for spec in specs))
    sharded = jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=P("a", "b"))
    one_block = [part[1, 0] for part in jax.device_get(jax.jit(sharded)(*placed))]
    trials.assert_right(one_block, trials.by_definition(op, x[2:, ..., :4], mask[2:]))


@over_operations(by_default="common gathering")
def test_grad_outside_shard_map_with_a_mask_that_alone_varies(op):
    (x, mask), mesh = data(), mesh_of(AxisType.Auto)
    masks = np.stack([mask, ~mask])

    def local(x, masks):
        return jax.lax.psum((op(x, masks[0]) ** 2).sum() / 2, "a")

    sharded = jax.shard_map(local, mesh=mesh, in_specs=(P(), P("a")), out_specs=P())
    right = sum(trials.by_definition(op, x, mask)[1] for mask in masks)
    assert trials.difference(jax.jit(jax.grad(sharded))(x, masks), right) is None


def test_explicit_sharding_carries_over_without_jit():
    sharding = jax.NamedSharding(mesh_of(AxisType.Explicit), P("a", "b", None, None))
    x = jax.device_put(data()[0], sharding)
    assert jaxpool.max_pool(x, (2, 2)).sharding == sharding
    assert jaxpool.global_avg_pool2d(x).sharding.spec == P("a", None)


def test_two_processes():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    script = Path(__file__).with_name("distributed_worker.py")
    workers = [
        subprocess.Popen([sys.executable, script, str(port), str(rank)], stdout=subprocess.PIPE)
        for rank in range(2)
    ]
    try:
        outputs = [worker.communicate(timeout=120)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    assert all(b"4 shards agree" in output for output in outputs)
