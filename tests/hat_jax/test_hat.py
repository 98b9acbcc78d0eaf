"""HAT against a slow transcription of its equations, one example and one step at a time."""

import jax
import numpy as np
from scipy.special import expit, softmax

from input_pipeline.tokenizer import BOS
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


def hat(p, turns, topic_words, reply):
    table = p["embed"]["embedding"]
    h = [read_words(p["word_encoder"], table[turn]) for turn in turns]  # the newest first
    s = np.split(np.tanh(dense(p["bridge"], h[0][-1, :WIDTH], h[0][0, WIDTH:])), LAYERS)
    static, result = None, []
    for previous, target in zip([BOS, *reply], reply, strict=False):
        levels = [np.zeros(WIDTH)]
        for words in h:  # (6-8)
            summary = attend(p["word_attention"], words, s[-1], levels[-1])
            levels.append(gru(p["utterance_encoder"], levels[-1], summary))
        levels = np.array(levels[1:])
        if static is None:
            static = attend(p["static_attention"], levels, levels[0])  # (9-12)
        context = np.hstack([static, attend(p["dynamic_attention"], levels, s[-1])])  # (13-16)
        topic = attend(p["topic_attention"], table[topic_words], s[-1], levels[-1])  # (17)
        x = np.hstack([table[previous], context, topic])
        for n in range(LAYERS):
            x = s[n] = gru(p["decoder"][f"cells_{n}"], s[n], x)
        mass = np.exp(dense(p["vocab_out"], np.tanh(dense(p["vocab_hidden"], x, table[previous]))))
        hidden = np.tanh(dense(p["topic_hidden"], x, table[previous], context))
        mass[topic_words] += np.exp(p["topic_out"]["embedding"][topic_words] @ hidden)  # (18-20)
        result.append(np.log(mass[target] / mass.sum()))
    return result


def test_matches_the_equations():
    model, examples = support.small_model("hat", layers=LAYERS), support.random_examples(4)
    batch = support.one_batch(model, examples)
    params = support.random_params(model, batch)
    exact = jax.tree.map(np.float64, params)
    for row, ours in support.log_probs(model, params, batch).items():
        turns, (reply,) = (support.sequences(examples, row, name) for name in ("turns", "reply"))
        topic_words = examples.topic_pieces[examples.topic[row]]
        np.testing.assert_allclose(ours, hat(exact, turns, topic_words, reply), atol=1e-4)
