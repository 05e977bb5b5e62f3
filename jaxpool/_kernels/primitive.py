"""One JAX primitive that carries a kernel, with its derivative rules, to the compiler.

Transformations see only the rules, and the form is traced when the platform is known. So a form
may use loops and fusion barriers freely, a backward pass is exactly the code written for it, and
no transformation can drop the tie rule, as `scan` does to a `custom_jvp` at second order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxpool._kernels.target import Target

Result = tuple[tuple[Any, ...], Any]
Form = Callable[..., Sequence[Array]]


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """A function of one differentiable array `x` and a pytree `fixed` that gets no gradient.

    Attributes:
        form: `(target, x, fixed) -> results`.
        results: The shape and dtype of each result. Only the first is differentiable.
        jvp: `(x, fixed, tangent) -> (results, tangent)`, unless the kernel is linear.
        transpose: `(cotangent, fixed) -> cotangent`, if the kernel is linear.
    """

    name: str
    form: Form
    results: Sequence[Result]
    jvp: Callable[..., tuple[Sequence[Array], Array]] | None = None
    transpose: Callable[..., Array] | None = None

    def __repr__(self) -> str:
        return self.name

    def __call__(self, x: Array, fixed: Any) -> list[Array]:
        leaves, tree = jax.tree.flatten(fixed)
        return _pool_p.bind(*_vary_alike([x, *leaves]), kernel=self, tree=tree)


def linear(name: str, form: Form, result: Result, transposed: Form, x: Array, fixed: Any) -> Array:
    """Applies a linear map, given its form and the form of its transpose."""
    operand = x.shape, x.dtype

    def forward(x: Array, fixed: Any) -> Array:
        return Kernel(name, form, [result], transpose=backward)(x, fixed)[0]

    def backward(cotangent: Array, fixed: Any) -> Array:
        return Kernel(f"{name}_transposed", transposed, [operand], transpose=forward)(
            cotangent, fixed
        )[0]

    return forward(x, fixed)


def _vary_alike(arrays: list[Array]) -> list[Array]:
    """Under `shard_map`, the result varies over every mesh axis that an operand varies over."""
    own = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    every = frozenset().union(*own)
    return [
        array if axes == every else lax.pcast(array, tuple(every - axes), to="varying")
        for array, axes in zip(arrays, own, strict=True)
    ]


def _abstract_eval(x: Any, *_: Any, kernel: Kernel, tree: Any) -> list[Any]:
    def like(shape: tuple[int, ...], dtype: Any) -> Any:
        unsharded = x.sharding.update(spec=jax.P(*[None] * len(shape)))
        return x.update(shape=shape, dtype=jnp.dtype(dtype), weak_type=False, sharding=unsharded)

    return [like(*result) for result in kernel.results]


def _evaluate(target: Target, x: Array, *leaves: Array, kernel: Kernel, tree: Any) -> list[Array]:
    if any(0 in shape for shape in (x.shape, kernel.results[0][0])):
        return [jnp.zeros(*result) for result in kernel.results]
    return list(kernel.form(target, x, tree.unflatten(leaves)))


def _evaluate_eagerly(*args: Array, **params: Any) -> list[Array]:
    return _evaluate(Target(cpu=jax.default_backend() == "cpu", split=True), *args, **params)


def _lower(cpu: bool, ctx: Any, *args: Any, **params: Any) -> Any:
    devices = ctx.module_context.axis_context
    if isinstance(devices, mlir.SPMDAxisContext):
        split = set(devices.manual_axes) != set(devices.mesh.axis_names)
    else:
        split = devices.num_devices > 1
    return mlir.lower_fun(partial(_evaluate, Target(cpu, split), **params))(ctx, *args)


def _jvp(primals: Any, tangents: Any, *, kernel: Kernel, tree: Any) -> tuple[Any, Any]:
    x, fixed, tangent = primals[0], tree.unflatten(primals[1:]), tangents[0]
    if isinstance(tangent, ad.Zero):
        results, moved = kernel(x, fixed), []
    elif kernel.jvp is None:
        results, moved = kernel(x, fixed), kernel(tangent, fixed)
    else:
        outputs, first = kernel.jvp(x, fixed, tangent)
        results, moved = list(outputs), [first]
    still = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results[len(moved) :]]
    return results, moved + still


def _transpose(cotangents: Any, _: Any, *leaves: Array, kernel: Kernel, tree: Any) -> list[Any]:
    (cotangent,) = cotangents
    if isinstance(cotangent, ad.Zero) or kernel.transpose is None:
        return [None] * (1 + len(leaves))
    return [kernel.transpose(cotangent, tree.unflatten(leaves)), *[None] * len(leaves)]


def _batch(args: Any, dims: Any, *, kernel: Kernel, tree: Any) -> tuple[Any, list[int]]:
    pairs = list(zip(args, dims, strict=True))
    size = next(arg.shape[dim] for arg, dim in pairs if dim is not None)
    x = batching.bdim_at_front(*pairs[0], size)
    leaves = [arg if dim is None else jnp.moveaxis(arg, dim, 0) for arg, dim in pairs[1:]]
    leaf_axes = [None if dim is None else 0 for dim in dims[1:]]

    def mapped(rule: Callable[..., Any]) -> Callable[..., Any]:
        def each(first: Array, flat: list[Array], *rest: Array) -> Any:
            return rule(first, tree.unflatten(flat), *rest)

        return lambda first, flat, *rest: jax.vmap(each, (0, leaf_axes, *[0] * len(rest)))(
            first, flat, *rest
        )

    batched = replace(
        kernel,
        form=lambda target, *operands: mapped(partial(kernel.form, target))(*operands),
        results=[((size, *shape), dtype) for shape, dtype in kernel.results],
        jvp=kernel.jvp and mapped(kernel.jvp),
        transpose=kernel.transpose and mapped(kernel.transpose),
    )
    return batched(x, leaves), [0] * len(kernel.results)


_pool_p = Primitive("pool")
_pool_p.multiple_results = True
_pool_p.def_abstract_eval(_abstract_eval)
_pool_p.def_impl(_evaluate_eagerly)
mlir.register_lowering(_pool_p, partial(_lower, False))
mlir.register_lowering(_pool_p, partial(_lower, True), platform="cpu")
ad.primitive_jvps[_pool_p] = _jvp
ad.primitive_transposes[_pool_p] = _transpose
batching.primitive_batchers[_pool_p] = _batch
