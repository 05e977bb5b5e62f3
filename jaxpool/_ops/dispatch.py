"""What every operation does between its arguments and its arithmetic."""

import math
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpool._geometry.arguments import about_inputs, flag, option
from jaxpool._geometry.layout import Layout
from jaxpool._geometry.regions import Regions, check_indexable
from jaxpool._geometry.spans import Resized, input_shape, output_shape


def as_array(value: ArrayLike) -> Any:
    return value if isinstance(value, jax.Array | np.ndarray) else jnp.asarray(value)


def run(
    core: Callable[..., Any],
    inputs: ArrayLike,
    mask: ArrayLike | None,
    describe: Callable[..., Regions],
    *arguments: Any,
    operands: tuple[Any, ...] = (),
    keepdims: bool = True,
    **options: Hashable,
) -> Any:
    """Calls `core(x, keep, spans, *operands, **options)`, compiled once per geometry.

    `describe(*arguments)` gives the regions. `keep` is None or a boolean array that has the full
    length on each pooled axis. `core` keeps the rank.
    """
    x, mask = as_array(inputs), None if mask is None else as_array(mask)
    with about_inputs(x.shape):
        regions, keepdims = describe(*arguments), flag("keepdims", keepdims)
        checked = tuple((name, option(name, value)) for name, value in options.items())
    return _compiled(core)(x, mask, operands, regions, keepdims, checked)


@cache
def _compiled(core: Callable[..., Any]) -> Callable[..., Any]:
    def traced(
        x: Array, mask: Array | None, operands: Any, regions: Regions, keepdims: bool, options: Any
    ) -> Any:
        with about_inputs(x.shape):
            spans = tuple(sorted(regions.spans(x.shape), key=lambda span: span.dim))
            for span in spans:
                check_indexable((max(span.size, span.out),))
            keep = None if mask is None else _keep(mask, x.shape, regions.layout, spans)

            def body(x: Array, keep: Array | None, *operands: Any) -> Any:
                return core(x, keep, spans, *operands, **dict(options))

            result = on_any_mesh(body, output_shape(x.shape, spans), x, keep, *operands)
        return result if keepdims else result.squeeze([span.dim for span in spans])

    traced.__name__ = traced.__qualname__ = core.__name__
    return jax.jit(traced, static_argnums=(3, 4, 5))


def as_boolean(mask: Array) -> Array:
    if mask.dtype != np.bool_ and not jnp.issubdtype(mask.dtype, jnp.integer):
        raise TypeError(
            f"`mask` has dtype {mask.dtype}, but must be boolean or integer: an additive 0/-inf "
            "mask would keep the wrong cells. Pass `mask != 0`, or `mask == 0` if it is additive."
        )
    return mask.astype(np.bool_)


def _keep(mask: Array, shape: tuple[int, ...], layout: Layout, spans: tuple[Resized, ...]) -> Array:
    keep = as_boolean(mask).reshape(layout.mask_shape(mask.shape, shape))
    return jnp.broadcast_to(keep, input_shape(keep.shape, spans))


def on_any_mesh(body: Callable[..., Any], shape: tuple[Any, ...], x: Array, *rest: Any) -> Any:
    """`body(x, *rest)`, whose results have `shape` and are sharded like `x` where they divide.

    JAX has no sharding rule for a halo, so on `Explicit` mesh axes the compiler takes over.
    """
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves((x, rest))]
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return body(x, *rest)

    def fitted(names: Any, size: Any) -> Any:
        shards = math.prod(mesh.shape[name] for name in jax.tree.leaves(names))
        return names if size % shards == 0 else None

    spec = jax.P(*map(fitted, jax.typeof(x).sharding.spec, shape))
    automatic = partial(jax.sharding.auto_axes, axes=mesh.explicit_axes, out_sharding=spec)
    with jax.sharding.use_abstract_mesh(mesh):
        return automatic(body)(x, *rest)
