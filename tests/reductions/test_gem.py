import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import jaxpool

RNG = np.random.default_rng(0)
X, MASK = RNG.normal(size=(2, 7, 5, 3)).astype(np.float32), RNG.random((2, 7, 5)) < 0.6


def expected(x, p, mask):
    weights = np.broadcast_to(mask[..., None] / mask.sum((1, 2))[:, None, None, None], x.shape)
    return np.exp(logsumexp(p * np.log(np.maximum(x.astype(float), 1e-6)), (1, 2), weights) / p)


@pytest.mark.parametrize("p", [0.5, 1.0, 3.0, 200.0])
def test_value_and_gradients(p):
    def total(x, p):
        return jaxpool.gem_pool(x, (1, 2), p, mask=MASK).sum()

    assert_allclose(jaxpool.gem_pool(X, (1, 2), p, mask=MASK), expected(X, p, MASK), rtol=1e-5)
    by_x, by_p = jax.jit(jax.grad(total, (0, 1)))(X, p)
    step = 1e-6 * np.sin(np.arange(X.size)).reshape(X.shape)
    along_x = expected(X + step, p, MASK) - expected(X - step, p, MASK)
    along_p = expected(X, p + 1e-4, MASK) - expected(X, p - 1e-4, MASK)
    assert_allclose(np.vdot(np.asarray(by_x), step), along_x.sum() / 2, rtol=1e-3)
    assert_allclose(by_p, along_p.sum() / 2e-4, rtol=1e-3)


def test_a_traced_exponent_at_every_scale():
    def total(x, p):
        y = jaxpool.gem_pool(x, (1, 2), p, mask=MASK)
        return y.sum(), y

    run = jax.jit(jax.grad(total, has_aux=True))
    for scale, p in itertools.product([1e-4, 1, 1e12, 1e30], [1e-4, 0.04, 3, 30]):
        x = (abs(X) + 0.1) * np.float32(scale)
        slope, y = run(x, np.float32(p))
        mean = expected(x, p, MASK)
        share = MASK[..., None] / MASK.sum((1, 2))[:, None, None, None]
        assert_allclose(y, mean, rtol=3e-5)
        assert_allclose(slope, share * (x / mean[:, None, None]) ** (p - 1), 1e-3, 1e-30)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_at_large_p(dtype):
    x, p = jnp.asarray(X * 1e4, dtype), jnp.float32(64)
    result = jaxpool.gem_pool(x, (1, 2), p)
    assert result.dtype == dtype
    everything = np.ones_like(MASK)
    assert_allclose(
        np.asarray(result, float),
        expected(np.asarray(x), 64, everything),
        float(jnp.finfo(dtype).eps),
    )
    assert np.isfinite(
        jax.grad(lambda p: jaxpool.gem_pool(x, (1, 2), p).astype(np.float32).sum())(p)
    )


def test_an_exponent_per_channel():
    result = jaxpool.gem_pool(X, (1, 2), np.float32([1, 2, 5]).reshape(1, 1, 1, 3), mask=MASK)
    for channel, p in enumerate([1, 2, 5]):
        assert_allclose(result[:, channel], expected(X, p, MASK)[:, channel], rtol=1e-5)


def test_nothing_kept_gives_zero_and_no_gradient():
    value, gradients = jax.value_and_grad(
        lambda x, p: jaxpool.gem_pool(x, 0, p, mask=np.zeros(3, bool)), (0, 1)
    )(jnp.ones(3), 3.0)
    assert (value, gradients[0].tolist(), gradients[1]) == (0, [0, 0, 0], 0)
