"""What every registered model must do."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dialogue_jax import get_config, registry
from dialogue_jax.decoding.writer import Writer
from dialogue_jax.settings import DecodeSettings, TrainSettings
from dialogue_jax.training.step import TrainStep
from input_pipeline.plan import live_batch
from input_pipeline.tokenizer import BOS, PAD
from tests import support

CASES = [(name, "") for name in registry.names(registry.MODELS)]
CASES += [("bctce", ",copy"), ("hat", ",no_topic")]


@pytest.fixture(scope="module", params=CASES, ids="".join)
def case(request):
    model, examples = support.small_model(*request.param), support.random_examples()
    batch = support.one_batch(model, examples)
    return model, support.random_params(model, batch), examples, batch


@pytest.fixture(scope="module")
def stepped(case):
    """Log-probabilities [rows, hypotheses, steps, vocab], with the true reply as hypothesis 1."""
    model, params, _, batch = case
    apply = partial(model.apply, {"params": params})
    replies = np.append(batch.reply.ids, PAD)[batch.reply.grid]
    truth = np.pad(replies, ((0, 0), (1, 0)), constant_values=BOS)[:, :-1]
    previous = np.stack([np.full_like(truth, 5), truth], axis=1)
    memory = jax.jit(partial(apply, method="encode"))(batch)
    state, results = apply(memory, 2, truth.shape[1], method="initial_state"), []
    step = jax.jit(partial(apply, method="step"))
    for position in range(truth.shape[1]):
        prediction, state = step(memory, state, previous[:, :, position], position)
        results.append(jax.jit(type(prediction).log_probs)(prediction).reshape(len(truth), 2, -1))
    return np.stack(results, axis=2), replies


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


def test_every_parameter_gets_a_gradient(case):
    model, params, _, batch = case
    gradient = jax.jit(jax.grad(lambda p: model.apply({"params": p}, batch).sum()))(params)
    sizes = {
        jax.tree_util.keystr(path): abs(x).max() for path, x in jax.tree.leaves_with_path(gradient)
    }
    assert [name for name, size in sizes.items() if not 1e-5 < size < np.inf] == []


def test_a_tiny_set_is_memorised(case):
    model, _, examples, batch = case
    step = TrainStep(replace(model, width=32, dropout=0.0), TrainSettings(), jnp.float32)
    state = step.initial_state(batch)
    for number in range(150):
        state, _ = step(state, [batch], number, 1e-2)
    written = Writer(replace(model, width=32), state.params, DecodeSettings(max_length=8))(examples)
    for row, reply in enumerate(written):
        assert [reply[reply != PAD].tolist()] == support.sequences(examples, row, "reply")


@pytest.mark.parametrize("name", registry.names(registry.PRESETS))
@pytest.mark.parametrize("size", ["", ",small"])
def test_presets_build_at_full_size(name, size):
    model = registry.build_model(get_config(f"{name}:demo{size}").model.to_dict(), 8000)
    batch = support.one_batch(model, support.random_examples())
    result, _ = jax.eval_shape(model.init_with_output, jax.random.key(0), batch)
    assert result.shape == batch.reply.ids.shape
