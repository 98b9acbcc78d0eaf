from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

from input_pipeline.tokens.examples import NO_TURN
from tests import support


@pytest.mark.parametrize(
    ("name", "options", "ignored"),
    [
        ("seq", "", {"document"}),
        ("seqs", "", set()),
        ("seqs", ",no_history", {"older turns"}),
        ("d3g", "", set()),
        ("transformer", "", set()),
        ("itdd", "", set()),
    ],
)
def test_a_baseline_reads_what_its_paper_says(name, options, ignored):
    assert support.ignored_inputs(support.small_model(name, options)) == {"topic", *ignored}


def test_each_turn_of_itdd_is_read_with_its_own_document():
    model, examples = (
        support.small_model("itdd", training_draft="forced"),
        support.random_examples(),
    )
    first, second = examples.document[[0, 1]]

    def loss(*documents):
        example = replace(examples[[5]], history_documents=np.array([documents]))
        batch = support.one_batch(model, example)
        return support.loss(model, support.random_params(model, batch), batch)

    assert abs(loss(first, second, first) - loss(second, first, second)) > 1e-3


def test_d3g_copies_nothing_from_an_empty_history():
    model, example = support.small_model("d3g"), support.random_examples()[[0]]
    assert (example.history[0, 1:] == NO_TURN).all()
    batch = support.one_batch(model, example)

    def predict(model, batch):
        return model.teacher_force(model.encode(batch), batch.reply).log_probs()

    variables = {"params": support.random_params(model, batch)}
    probs = np.exp(jax.jit(partial(model.apply, method=predict))(variables, batch))
    variables["params"]["gate"]["bias"] += np.array([0, 0, 50, 0])
    favoured = np.exp(jax.jit(partial(model.apply, method=predict))(variables, batch))
    np.testing.assert_allclose(favoured, probs, atol=1e-6)
