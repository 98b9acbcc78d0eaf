"""`loops.scan` has the gradients of `lax.scan`, whatever is around it or inside its step."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from dialogue_jax.layers import loops
from dialogue_jax.layers.basic import Dense

STEPS, ROWS, WIDTH = 4, 3, 2
XS = np.random.default_rng(0).normal(size=(STEPS, ROWS, WIDTH)).astype(np.float32)
PARAMS = {"params": {"dense": {"kernel": XS[0, :WIDTH], "bias": XS[1, 0]}}}


class Recurrence(nn.Module):
    def setup(self):
        self.dense = Dense(WIDTH)

    def __call__(self, program, is_plain, xs):
        scan = jax.lax.scan if is_plain else partial(loops.scan, self)
        return program(scan, lambda x: self.dense(x), xs)


def run(scan, layer, xs):
    return scan(lambda h, x: (jnp.tanh(layer(h + x)),) * 2, jnp.zeros_like(xs[0]), xs)[1]


def repeated(scan, layer, x):
    return run(scan, layer, jnp.stack([x, -x]))[-1]


IN_THE_STEP = {
    "nothing": lambda scan, layer: layer,
    "vmap": lambda scan, layer: jax.vmap(layer),
    "lax.scan": lambda scan, layer: partial(repeated, jax.lax.scan, layer),
    "lax.map": lambda scan, layer: partial(jax.lax.map, layer),
    "cond": lambda scan, layer: lambda x: jax.lax.cond(x.sum() > 0, layer, jnp.sin, x),
    "jit, twice": lambda scan, layer: lambda x: (f := jax.jit(layer))(f(x)),
    "checkpoint": lambda scan, layer: jax.checkpoint(layer),
    "grad": lambda scan, layer: jax.grad(lambda x: jnp.sin(layer(x)).sum()),
    "itself": lambda scan, layer: partial(repeated, scan, layer),
    "itself under vmap": lambda scan, layer: jax.vmap(partial(repeated, scan, layer)),
}
AROUND_IT = {
    "vmap": lambda scan, layer, xs: jax.vmap(partial(run, scan, layer), 1)(xs),
    "vmap of jit": lambda scan, layer, xs: jax.vmap(jax.jit(partial(run, scan, layer)), 1)(xs),
    "vmap of vmap": lambda scan, layer, xs: jax.vmap(
        lambda scale: jax.vmap(lambda x: run(scan, lambda h: layer(scale * h), x), 1)(xs)
    )(xs[0, 0]),
    "vmap of what the step closes over": lambda scan, layer, xs: jax.vmap(
        lambda shift: run(scan, lambda h: layer(h + shift), xs)
    )(xs[0]),
    "checkpoint": lambda scan, layer, xs: jax.checkpoint(partial(run, scan, layer))(xs),
    "lax.map": lambda scan, layer, xs: jax.lax.map(partial(run, scan, layer), xs),
}


def gradients(program, is_plain):
    def loss(params, xs):
        return jnp.sin(Recurrence().apply(params, program, is_plain, xs)).sum()

    return jax.jit(jax.grad(loss, (0, 1)))(PARAMS, XS)


def assert_plain_gradients(program):
    close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
    jax.tree.map(close, gradients(program, is_plain=False), gradients(program, is_plain=True))


@pytest.mark.parametrize("name", IN_THE_STEP)
def test_a_step_may_call_a_layer_under_any_transformation(name):
    assert_plain_gradients(lambda scan, layer, xs: run(scan, IN_THE_STEP[name](scan, layer), xs))


@pytest.mark.parametrize("name", AROUND_IT)
def test_the_loop_may_run_under_any_transformation(name):
    assert_plain_gradients(AROUND_IT[name])


@pytest.mark.parametrize("name", ["nothing", "itself"])
def test_each_step_may_have_a_kernel_of_its_own(name):
    kernels = np.random.default_rng(1).normal(size=(WIDTH,) * 3).astype(np.float32)

    def program(scan, _, xs):
        def step(h, kernel):
            dense = Dense(WIDTH, use_bias=False, parent=None)
            layer = partial(dense.apply, {"params": {"kernel": kernel}})
            return (jnp.tanh(IN_THE_STEP[name](scan, layer)(h)),) * 2

        return scan(step, xs[0], kernels * xs[1, 0])[1]

    assert_plain_gradients(program)


def test_a_second_derivative_raises():
    def slope(scan, layer, _):
        return jax.grad(lambda xs: run(scan, layer, xs).sum())(XS)

    with pytest.raises(TypeError, match=r"use jax\.lax\.scan"):
        gradients(slope, is_plain=False)
