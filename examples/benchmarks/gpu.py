"""Measured GPU times beside Flax, PyTorch and the plain line, at the batch sizes of training."""

import math
from functools import partial

import jax
import jax.numpy as jnp

import lines
import peers
from cases import NETWORKS, drawn
from timing import (
    OURS,
    SETTINGS,
    Contender,
    dimensions,
    pair,
    print_table,
    race,
    summary_rows,
    with_backward,
)

# Enough that even a forward pass takes longer than its launch.
CELLS = 2**27
LINE_BATCH = 512
# Calls wait in a queue, as in training, so that the GPU never waits for the host.
QUEUED = 10


def _noise(shape, dtype):
    return jax.random.normal(jax.random.key(len(shape)), shape, dtype)


def _queued(call, wait, first_example):
    def run():
        for _ in range(QUEUED):
            results = call()
        wait(results)
        return results

    return Contender(run, first_example, pauses=0)


def _on_jax(pool, x, cotangent, *rest):
    both = partial(jax.jit(with_backward(pool)), x, cotangent, *rest)
    return [
        _queued(call, jax.block_until_ready, lambda found: [jax.tree.leaves(found)[0][0]])
        for call in (partial(jax.jit(pool), x, *rest), both)
    ]


def _on_torch(pool, x, cotangent):
    torch = peers.torch
    x, cotangent = (torch.from_dlpack(array).movedim(-1, 1) for array in (x, cotangent))
    tracked = x.detach().requires_grad_()

    def both():
        y = pool(tracked)
        return y.detach(), torch.autograd.grad(y, tracked, cotangent)

    def first_example(found):
        return [found[0][0].movedim(0, -1).float().cpu()]

    calls = lambda: [pool(x)], both
    return [_queued(call, lambda _: torch.cuda.synchronize(), first_example) for call in calls]


def _layers(cases):
    for case in cases[SETTINGS.rows]:
        shape = round(CELLS / math.prod(case.shape[1:])), *case.shape[1:]
        x, flax = _noise(shape, jnp.bfloat16), peers.flax_pool(case)
        cotangent = _noise(jax.eval_shape(case.pool, x).shape, x.dtype)
        # Flax widens an average that leaves its padding out, which would count against it.
        pools = {OURS: case.pool, "Flax": lambda x, flax=flax: flax(x).astype(x.dtype)}
        contenders = {name: _on_jax(pool, x, cotangent) for name, pool in pools.items()}
        if peers.torch:
            contenders["PyTorch"] = _on_torch(peers.torch_pool(case), x, cotangent)
        yield case.label, shape, contenders


def _lines():
    for line in [*lines.large(LINE_BATCH)][SETTINGS.rows]:
        x, operands = _noise(line.shape, jnp.float32), jax.device_put(line.operands)
        cotangent = _noise(jax.eval_shape(line.ours, x, *operands).shape, x.dtype)
        pools = {OURS: line.ours, "line": line.plain}
        contenders = {name: _on_jax(f, x, cotangent, *operands) for name, f in pools.items()}
        yield line.label, line.shape, contenders


def _rows(races, tolerance):
    speedups = {}
    for label, shape, contenders in races:
        passes = [race({n: c[i] for n, c in contenders.items()}, (), tolerance) for i in (0, 1)]
        row = {"Pool": label, "Input": dimensions(shape)}
        row[OURS] = pair(*(1000 * times[OURS] / QUEUED for times in passes))
        for rival in [*contenders][1:]:
            ratios = [times[rival] / times[OURS] for times in passes]
            speedups.setdefault(f"× {rival}", []).append(ratios)
            row[f"× {rival}"] = pair(*ratios)
        yield row
    yield from summary_rows(row, speedups)


def gpu():
    if jax.default_backend() != "gpu":
        print("\nThe suite `gpu` needs a GPU.")
        return
    # Flax rounds each step of a sum to bfloat16.
    print_table("Network layers, microseconds", _rows(_layers(NETWORKS), 0.05))
    title = f"Shapes drawn from seed {SETTINGS.seed}, microseconds"
    print_table(title, _rows(_layers(drawn(SETTINGS.seed, 8)), 0.05))
    print_table("Beside the plain line of JAX, microseconds", _rows(_lines(), 1e-3))
