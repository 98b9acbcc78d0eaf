"""What every registered model must do."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dialogue_jax import get_config, registry
from dialogue_jax.decoding.generator import Generator
from dialogue_jax.decoding.sampling import Sampling
from dialogue_jax.decoding.writer import Writer
from dialogue_jax.hardware import backend, devices
from dialogue_jax.settings import DecodeSettings, TrainSettings
from dialogue_jax.training.step import TrainStep
from input_pipeline.batching.live import live_batch
from input_pipeline.tokens.tokenizer import BOS, PAD
from tests import support

PAPERS = [registry.find(registry.PAPERS, name) for name in registry.names(registry.PAPERS)]
CASES = sorted({*registry.names(registry.MODELS), *(row for x in PAPERS for row in x.rows)})
CASES += ["bctce,tuned,copy", "hat,tuned,copy", "bctce,pretrained,copy", "transformer,pretrained"]


@pytest.fixture(scope="module", params=CASES)
def case(request):
    name, comma, options = request.param.partition(",")
    model, examples = support.small_model(name, comma + options), support.random_examples()
    batch = support.one_batch(model, examples)
    return model, support.random_params(model, batch), examples, batch


@pytest.fixture(scope="module")
def stepped(case):
    """Log-probabilities [rows, hypotheses, steps, vocab], with the true reply as hypothesis 1."""
    model, params, _, batch = case
    replies = np.append(batch.reply.ids, PAD)[batch.reply.grid]
    truth = np.pad(replies, ((0, 0), (1, 0)), constant_values=BOS)[:, :-1]
    previous = np.stack([np.full_like(truth, 5), truth], axis=1)

    @jax.jit
    def run(params, batch):
        apply = partial(model.apply, {"params": params})
        memory = apply(batch, method="encode")

        def step(state, now):
            prediction, state = apply(memory, state, *now, method="step")
            return state, prediction.log_probs().reshape(len(truth), 2, -1)

        start = apply(memory, 2, truth.shape[1], method="initial_state")
        return jax.lax.scan(step, start, (np.moveaxis(previous, 2, 0), np.arange(truth.shape[1])))

    return np.moveaxis(run(params, batch)[1], 0, 2), replies


def test_probabilities_sum_to_one(stepped):
    np.testing.assert_allclose(np.exp(stepped[0]).sum(-1), 1, atol=1e-5)


def test_stepping_equals_teacher_forcing(case, stepped):
    model, params, _, batch = case
    forced, (distributions, replies) = support.log_probs(model, params, batch), stepped
    chosen = np.take_along_axis(distributions[:, 1], replies[..., None], -1)[..., 0]
    for row, number in enumerate(batch.examples):
        np.testing.assert_allclose(chosen[row, batch.reply.mask[row]], forced[number], atol=1e-4)


def test_padding_and_neighbours_change_nothing(case):
    model, params, examples, batch = case
    for number, expected in support.log_probs(model, params, batch).items():
        alone = live_batch(examples[[number]], (*model.reads, "reply"))
        np.testing.assert_allclose(support.log_probs(model, params, alone)[0], expected, atol=1e-4)


def test_no_reply_token_affects_an_earlier_prediction(case):
    model, params, examples, _ = case
    example = examples[[np.argmax(examples.tokens.lengths[examples.reply])]]
    before, after = (
        support.log_probs(model, params, live_batch(x, (*model.reads, "reply")))[0]
        for x in (example, support.with_other_text(example, example.reply, start=3))
    )
    np.testing.assert_allclose(before[:3], after[:3], atol=1e-6)
    assert abs(before[-1] - after[-1]) > 1e-4


@pytest.fixture(scope="module")
def training(case):
    model, _, _, batch = case
    model = replace(model, width=32, dropout=0.0)
    step = TrainStep(model, TrainSettings(), jnp.float32)
    return model, step, step.initial_state(batch)


def test_every_parameter_gets_a_gradient(case, training):
    (*_, batch), (_, step, state) = case, training
    leaves = jax.tree.leaves_with_path(
        jax.device_get(step.sums(state.params, [batch], 50).gradient)
    )
    assert [path for path, x in leaves if not 1e-6 < abs(x).max() < np.inf] == []


def test_a_tiny_set_is_memorised(case, training):
    (*_, examples, batch), (model, step, state) = case, training
    state = jax.tree.map(np.array, state)  # a step consumes its state
    state = jax.device_put(state, devices.replicated())
    for number in range(200):  # the rate falls, or the result would hang on the last step's luck
        rate = 1e-2 * min(1, (number + 1) / 20, (200 - number) / 50)
        state, _ = step(state, [batch], number, rate)
    written = Writer(model, state.params, DecodeSettings(beam_size=2, max_length=8))(examples)
    for row, reply in enumerate(written):
        assert [reply[reply != PAD].tolist()] == support.sequences(examples, row, "reply")


@pytest.mark.parametrize("size", ["", ",tuned"])
@pytest.mark.parametrize("name", registry.names(registry.PRESETS))
def test_a_preset_builds_in_mixed_precision(name, size):
    model = registry.build_model(get_config(f"{name}:demo{size}").model.to_dict(), 8000)
    batch = support.one_batch(model, support.random_examples())

    def train_and_sample(key, batch):
        weights = backend.cast_kernels(model.initial_params(key, batch), jnp.bfloat16)
        loss = partial(model.apply, rngs={"dropout": key}, method="loss")
        value, _ = jax.value_and_grad(lambda x: loss({"params": x}, batch, 0))(weights)
        generate = Generator(model, DecodeSettings(temperature=1.0))
        return value, generate(weights, batch, Sampling(0, 1, 1)).tokens

    loss, tokens = jax.eval_shape(train_and_sample, jax.random.key(0), batch)
    assert (loss.dtype, tokens.shape) == (jnp.float32, (len(batch.examples), 1, 64))
