"""BCTCE against a slow transcription of its equations, one example at a time."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

from input_pipeline.tokens.tokenizer import BOS
from tests import support

HEADS, LAYERS = 2, 2


def dense(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def add_norm(p, x, update):
    x = x + update
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * p["add"]["norm"]["scale"] + p["add"]["norm"]["bias"]


def attend(p, x, source, causal=False):  # (1-3)
    a = p["attention"]
    inputs = {"query": x, "key": source, "value": source}
    heads, weights = [], []
    for q, k, v in zip(
        *(np.split(dense(a[n], y), HEADS, -1) for n, y in inputs.items()), strict=True
    ):
        scores = q @ k.T / np.sqrt(q.shape[-1])
        weights.append(softmax(np.where(np.tri(len(q)), scores, -np.inf) if causal else scores, -1))
        heads.append(weights[-1] @ v)
    return add_norm(p, x, dense(a["out"], np.hstack(heads))), np.mean(weights, 0)


def feed(p, x):  # (8)
    return add_norm(p, x, dense(p["out"], np.maximum(dense(p["hidden"], x), 0)))


def embed(table, ids):  # (4, 5)
    width = table.shape[1]
    x = table[ids] * np.sqrt(width)
    for position in range(len(ids)):
        for i in range(width // 2):
            x[position, 2 * i] += np.sin(position / 10_000 ** (2 * i / width))
            x[position, 2 * i + 1] += np.cos(position / 10_000 ** (2 * i / width))
    return x


def bctce(p, utterance, dialogue, document, reply):
    table, last, context = p["embed"]["table"], p["read_utterance"], p["read_context"]
    x, u, d, h = (embed(table, ids) for ids in (utterance, dialogue, document, [BOS, *reply[:-1]]))
    for n in range(LAYERS):
        x = feed(last[f"feed_{n}"], attend(last[f"attend_{n}"], x, x)[0])
        u = attend(context[f"intra_dialogue_{n}"], u, u)[0]  # (6)
        d = attend(context[f"intra_document_{n}"], d, d)[0]  # (7)
        both = attend(context[f"inter_{n}"], np.vstack([u, d]), np.vstack([u, d]))[0]
        u = feed(context[f"feed_dialogue_{n}"], both[: len(u)])
        d = feed(context[f"feed_document_{n}"], both[len(u) :])
    for n in range(LAYERS):
        layer = p["decoder"][f"stack_{n}"]
        h = attend(layer["own"], h, h, causal=True)[0]
        h, attention = attend(layer["cross_0"], h, np.vstack([u, d]))  # (14)
        h = feed(layer["feed"], attend(layer["cross_1"], h, x)[0])
    probabilities = softmax(h @ table.T, -1)  # (9)
    if "gate" in p:
        p_gen = expit(dense(p["gate"], h))  # (15)
        copied = attention @ np.eye(len(table))[dialogue + document]
        probabilities = p_gen * probabilities + (1 - p_gen) * copied  # (16)
    return np.log(probabilities[np.arange(len(reply)), reply])


@pytest.mark.parametrize("copying", [False, True])
def test_matches_the_equations(copying):
    model, examples = (
        support.small_model("bctce", layers=LAYERS, copying=copying),
        support.random_examples(4),
    )
    batch = support.one_batch(model, examples)
    params = support.random_params(model, batch)
    exact = jax.tree.map(np.float64, params)
    for row, ours in support.log_probs(model, params, batch).items():
        channels = ("utterance", "dialogue", "document", "reply")
        inputs = [support.sequences(examples, row, channel)[0] for channel in channels]
        np.testing.assert_allclose(ours, bctce(exact, *inputs), atol=1e-4)


@pytest.mark.parametrize(
    ("option", "ignored"),
    [
        ("no_document", {"document"}),
        ("no_history", {"older turns"}),
        ("no_context_encoder", {"document", "older turns"}),
        ("no_utterance_encoder", set()),
        ("no_bichannel", set()),
    ],
)
def test_an_ablation_ignores_what_it_removes_and_nothing_else(option, ignored):
    model = support.small_model("bctce", f",{option}")
    assert support.ignored_inputs(model) == {"topic", *ignored}
    parts = support.part_names(model)
    assert ("read_utterance" in parts) == (option != "no_utterance_encoder")
    assert ("inter_0" in parts) == (option in ("no_history", "no_utterance_encoder"))


def test_a_conversation_with_no_document_has_finite_scores():
    model, examples = support.small_model("bctce", ",copy"), support.random_examples()
    batch = support.one_batch(model, replace(examples, document=0 * examples.document))
    scores = support.log_probs(model, support.random_params(model, batch), batch)
    assert np.isfinite(np.concatenate(list(scores.values()))).all()
