"""Every model on the device at hand, as users run it. `make check-accelerator` runs this file."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from dialogue_jax import registry
from dialogue_jax.decoding.writer import Writer
from dialogue_jax.hardware import backend, devices
from dialogue_jax.settings import DecodeSettings, TrainSettings
from dialogue_jax.training.likelihood import Likelihood
from dialogue_jax.training.step import TrainStep
from input_pipeline.batching.plan import Plan
from input_pipeline.tokens.tokenizer import PAD
from tests import support

jax.config.update("jax_disable_most_optimizations", False)
CASES = [*registry.names(registry.MODELS), "bctce,pretrained,copy", "transformer,pretrained"]


@cache
def case_of(name):
    model, comma, options = name.partition(",")
    model = support.small_model(model, comma + options, width=32, dropout=0.0)
    examples = support.random_examples()
    sizes = {"micro_batch_size": len(examples), "max_shapes": 1, "devices": devices.topology()}
    return model, examples, Plan(examples, (*model.reads, "reply"), model.cost, **sizes).lay_out(0)


def gradient_of(name, dtype=jnp.float32, parallel="jit"):
    model, examples, batches = case_of(name)
    params = jax.device_get(support.random_params(model, support.one_batch(model, examples)))
    params = jax.device_put(jax.tree.map(lambda x: x / 2, params), devices.replicated())
    sums = TrainStep(model, TrainSettings(parallel=parallel), dtype).sums(params, batches, 0)
    return ravel_pytree(jax.tree.map(lambda x: x.sum(0), jax.device_get(sums.gradient)))[0]


def distance(ours, expected):
    return np.linalg.norm(ours - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", CASES)
def test_float32_gives_the_losses_that_a_cpu_does(name):
    model, examples, _ = case_of(name)
    batch = support.one_batch(model, examples)
    params = jax.device_get(support.random_params(model, batch))
    with jax.default_device(jax.devices("cpu")[0]):
        on_cpu = support.log_probs(model, params, batch)
    expected = [-on_cpu[number].sum() for number in range(len(examples))]
    np.testing.assert_allclose(Likelihood(model).losses(params, examples), expected, rtol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_a_tiny_set_is_memorised_and_decoded_in_bfloat16(name):
    model, examples, batches = case_of(name)
    step = TrainStep(model, TrainSettings(), jnp.bfloat16)
    state = step.initial_state(support.one_batch(model, examples))
    for number in range(200):
        state, _ = step(state, batches, number, 1e-2 * min(1, (number + 1) / 20, 2 - number / 100))
    weights = backend.cast_kernels(state.params, jnp.bfloat16)
    written = Writer(model, weights, DecodeSettings(beam_size=2, max_length=8))(examples)
    for row, reply in enumerate(written):
        assert [reply[reply != PAD].tolist()] == support.sequences(examples, row, "reply")


@pytest.mark.parametrize("name", ["bctce", "hat", "bctce,pretrained,copy"])
def test_pmap_and_bfloat16_give_the_gradient_of_jit_in_float32(name):
    expected = gradient_of(name)
    assert distance(gradient_of(name, parallel="pmap"), expected) < 1e-4
    assert 0 < distance(gradient_of(name, jnp.bfloat16), expected) < 0.1
