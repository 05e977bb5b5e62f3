"""Runs on this device the form that a function takes elsewhere."""

import jax
from jax import export


def alone(function):
    return jax.jit(function)


def on_a_mesh(function):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("x",))
    return jax.jit(function, in_shardings=jax.NamedSharding(mesh, jax.P()))


def lowered_for(platform):
    def compile_(function):
        anywhere = [export.DisabledSafetyCheck.platform()]
        lower = export.export(jax.jit(function), platforms=[platform], disabled_checks=anywhere)
        return lambda *arguments: lower(*arguments).call(*arguments)

    return compile_


def keeps_nan(form, size):
    """From 4096 cells on, jaxlib 0.10's CPU loses NaN in the native max that other devices use."""
    return form in ("alone", "mesh") or size < 4096 or jax.__version_info__ >= (0, 12)


FORMS = {"alone": alone, "mesh": on_a_mesh, "cuda": lowered_for("cuda"), "tpu": lowered_for("tpu")}
