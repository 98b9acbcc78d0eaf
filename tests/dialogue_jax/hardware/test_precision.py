"""The arithmetic that users get: by device, in bfloat16, and with XLA's optimisations on."""

import re
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from dialogue_jax.decoding.generator import Generator
from dialogue_jax.decoding.sampling import Sampling
from dialogue_jax.hardware import backend, devices
from dialogue_jax.settings import DecodeSettings
from tests import support


@pytest.mark.parametrize("precision", ["auto", "float32", "bfloat16"])
def test_a_cpu_replies_in_float32(precision):
    assert backend.reply_dtype(precision) == jnp.float32


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_accelerator_replies_in_the_precision_asked_for(precision, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert backend.reply_dtype(precision) == precision


def products(function, platform, *arguments):
    """The precision of each matrix product in the program for a kind of device."""
    text = function.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
    lines = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    return {tuple(re.findall(r"precision = \[(\w+), (\w+)\]", line)) for line in lines}


@pytest.mark.parametrize(("name", "platform"), [("hat", "tpu"), ("bctce", "cuda")])
def test_float32_products_are_not_rounded_on_accelerators(name, platform):
    model = support.small_model(name)
    batch = support.one_batch(model, support.random_examples())
    params = jax.eval_shape(model.initial_params, jax.random.key(0), batch)
    gradient = backend.jit(jax.grad(lambda x: model.apply({"params": x}, batch).sum()))
    assert products(gradient, platform, params) == {(("HIGHEST", "HIGHEST"),)}
    assert jax.config.jax_default_matmul_precision is None


@pytest.mark.parametrize("chosen", [None, "tensorfloat32"])
@pytest.mark.parametrize("parallel", devices.PARALLEL)
def test_both_kinds_of_step_have_full_precision_unless_the_user_chose_another(parallel, chosen):
    seen = []

    def step(x):
        seen.append(jax.config.jax_default_matmul_precision)
        return x

    with jax.default_matmul_precision(chosen):
        devices.PARALLEL[parallel](step, (devices.SPLIT,), devices.SPLIT)(np.ones(1))
    assert seen == [chosen or "highest"]


@cache
def computed(name, dtype, is_optimised):
    """The loss, its gradient and a beam's hypotheses. Other tests run with optimisations off."""
    model, settings = support.small_model(name, ",copy"), DecodeSettings(beam_size=2, max_length=6)
    batch = support.one_batch(model, support.random_examples())
    weights = backend.cast_kernels(support.random_params(model, batch), dtype)

    def train_and_decode(weights, batch):
        loss, gradient = jax.value_and_grad(support.loss, 1)(model, weights, batch)
        beam = Generator(model, settings)(weights, batch, Sampling.of(settings))
        return loss, ravel_pytree(gradient)[0], beam

    jax.config.update("jax_disable_most_optimizations", not is_optimised)
    try:
        return jax.device_get(backend.jit(train_and_decode)(weights, batch))
    finally:
        jax.config.update("jax_disable_most_optimizations", True)


def distance(ours, expected):
    return np.linalg.norm(ours - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["hat", "bctce"])
def test_optimised_programs_train_and_decode_as_plain_ones_do(name):
    loss, gradient, beam = computed(name, jnp.float32, True)
    plain_loss, plain_gradient, plain_beam = computed(name, jnp.float32, False)
    assert distance(loss, plain_loss) < 1e-5
    assert distance(gradient, plain_gradient) < 1e-4
    assert beam.tokens.tolist() == plain_beam.tokens.tolist()


@pytest.mark.parametrize("name", ["hat", "bctce"])
def test_optimised_bfloat16_stays_near_float32(name):
    loss, gradient, beam = computed(name, jnp.bfloat16, True)
    plain_loss, plain_gradient, plain_beam = computed(name, jnp.float32, False)
    assert 0 < distance(loss, plain_loss) < 0.01
    assert distance(gradient, plain_gradient) < 0.05
    assert (beam.tokens == plain_beam.tokens).mean() > 0.8  # rounding can turn a near tie
