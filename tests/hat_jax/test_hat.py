"""HAT and its relatives against slow transcriptions, one example and one step at a time."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit, softmax

from hat_jax.vhred import Gaussian
from input_pipeline.tokens.tokenizer import BOS
from tests import support

WIDTH, LAYERS = 16, 2


def dense(p, *inputs):
    return np.concatenate(inputs, -1) @ p["kernel"] + p.get("bias", 0)


def gru(p, h, *inputs):  # (1-4)
    (x_r, x_z, x_n), (h_r, h_z, h_n) = (
        np.split(dense(p["input"], *inputs), 3),
        np.split(dense(p["recurrent"], h), 3),
    )
    r, z = expit(x_r + h_r), expit(x_z + h_z)
    return z * h + (1 - z) * np.tanh(x_n + r * h_n)


def run(p, xs):
    states = [np.zeros(WIDTH)]
    for x in xs:
        states.append(gru(p, states[-1], x))
    return np.array(states[1:])


def read_words(p, x):  # (5)
    for n in range(LAYERS):
        x = np.hstack([run(p[f"forward_{n}"], x), run(p[f"backward_{n}"], x[::-1])[::-1]])
    return x


def attend(p, values, *query):
    return (
        softmax(np.tanh(dense(p["key"], values) + dense(p["query"], *query)) @ p["score"]) @ values
    )


def final(h):
    return np.hstack([h[-1, :WIDTH], h[0, WIDTH:]])


def write(p, s, word, *context):
    """Advances the states, and gives the output and the vocabulary's unnormalised mass."""
    x = np.hstack([word, *context])
    for n in range(LAYERS):
        x = s[n] = gru(p["decoder"][f"cells_{n}"], s[n], x)
    return x, np.exp(dense(p["vocab_out"], np.tanh(dense(p["vocab_hidden"], x, word))))


def hat(p, turns, topic_words, reply):
    """A part is left out if it has no parameters."""
    table = p["embed"]["embedding"]
    h = [read_words(p["word_encoder"], table[turn]) for turn in turns]  # the newest first
    s = np.split(np.tanh(dense(p["bridge"], final(h[0]))), LAYERS)
    static, result = None, []
    for previous, target in zip([BOS, *reply], reply, strict=False):
        levels = [np.zeros(WIDTH)]
        for words in h:  # (6-8)
            weigh = p.get("word_attention")
            summary = attend(weigh, words, s[-1], levels[-1]) if weigh else final(words)
            levels.append(gru(p["utterance_encoder"], levels[-1], summary))
        levels = np.array(levels[1:])
        context = levels[-1]
        if "dynamic_attention" in p:
            context = attend(p["dynamic_attention"], levels, s[-1])  # (13-16)
        if "static_attention" in p:  # (9-12)
            static = attend(p["static_attention"], levels, levels[0]) if static is None else static
            context = np.hstack([static, context])
        if "topic_attention" in p:
            topic = attend(p["topic_attention"], table[topic_words], s[-1], levels[-1])  # (17)
            x, mass = write(p, s, table[previous], context, topic)
            hidden = np.tanh(dense(p["topic_hidden"], x, table[previous], context))
            mass[topic_words] += np.exp(
                p["topic_out"]["embedding"][topic_words] @ hidden
            )  # (18-20)
        else:
            x, mass = write(p, s, table[previous], context)
        if copy := p.get("copy_head"):
            scores = dense(copy["key"], np.vstack(h)) @ dense(copy["query"], x, table[previous])
            np.add.at(mass, np.hstack(turns), np.exp(scores / np.sqrt(WIDTH)))
        result.append(np.log(mass[target] / mass.sum()))
    return result


def hred(name, p, turns, reply):
    table, turns = p["embed"]["embedding"], turns[::-1]  # the oldest first
    states = run(
        p["context_encoder"], [final(read_words(p["word_encoder"], table[t])) for t in turns]
    )
    summary, result = states[-1], []
    if name == "wseq":
        bags = np.array([table[turn].sum(0) for turn in turns])
        lengths = np.linalg.norm(bags, axis=1)
        summary = softmax(bags @ bags[-1] / lengths / lengths[-1]) @ states
    if name == "dshred":
        summary = attend(p["static_attention"], states, states[-1])
    s = np.split(np.tanh(dense(p["bridge"], summary)), LAYERS)
    for previous, target in zip([BOS, *reply], reply, strict=False):
        dynamic = [attend(p["dynamic_attention"], states, s[-1])] if name == "dshred" else []
        _, mass = write(p, s, table[previous], *dynamic, summary)
        result.append(np.log(mass[target] / mass.sum()))
    return result


@pytest.mark.parametrize("row", ["hat", "hat,no_attention,copy", "hran", "hred", "wseq", "dshred"])
def test_matches_the_equations(row):
    name, comma, options = row.partition(",")
    model = support.small_model(name, comma + options, layers=LAYERS)
    examples = support.random_examples(4)
    batch = support.one_batch(model, examples)
    params = support.random_params(model, batch)
    p = jax.tree.map(np.float64, params)
    for row, ours in support.log_probs(model, params, batch).items():
        turns, (reply,) = (support.sequences(examples, row, name) for name in ("turns", "reply"))
        words = examples.topic_pieces[examples.topic[row]]
        is_hred = "context_encoder" in p
        expected = hred(name, p, turns, reply) if is_hred else hat(p, turns, words, reply)
        np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("options", ["", ",no_topic", ",no_attention", ",no_topic,no_attention"])
def test_an_ablation_ignores_what_it_removes_and_nothing_else(options):
    model = support.small_model("hat", options)
    removed = {"topic"} if "no_topic" in options else set()
    assert support.ignored_inputs(model) == {"document", *removed}
    attentions = {"word_attention", "static_attention", "dynamic_attention"}
    assert attentions & support.part_names(model) == (set() if "no_att" in options else attentions)


@pytest.mark.parametrize("name", ["recosa", "hsan", "vhred"])
def test_a_baseline_reads_every_turn(name):
    assert support.ignored_inputs(support.small_model(name)) == {"document", "topic"}


def test_the_divergence_of_two_gaussians_is_its_integral():
    q, p = stats.norm(0.3, 0.5), stats.norm(-1.0, 2.0)
    expected, _ = integrate.quad(lambda x: q.pdf(x) * (q.logpdf(x) - p.logpdf(x)), -9, 9)
    posterior, prior = (Gaussian(np.full(3, x.mean()), np.full(3, x.var())) for x in (q, p))
    assert posterior.divergence_from(prior) == pytest.approx(3 * expected, rel=1e-5)


def test_the_weight_of_vhreds_divergence_rises_to_one_and_stays():
    model = support.small_model("vhred", anneal_steps=10)
    batch = support.one_batch(model, support.random_examples())
    params = support.random_params(model, batch)
    none, half, whole, later = (
        float(support.loss(model, params, batch, n)) for n in (0, 5, 10, 99)
    )
    assert none < half < whole == later
    assert half == pytest.approx((none + whole) / 2)
