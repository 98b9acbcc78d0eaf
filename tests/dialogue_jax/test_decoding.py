"""The search, on a toy model whose next token depends on all of the prefix."""

import itertools
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from dialogue_jax.decoding import filters
from dialogue_jax.decoding.search import Dice, search
from dialogue_jax.decoding.writer import Writer
from dialogue_jax.settings import DecodeSettings
from input_pipeline.tokenizer import BOS, EOS, PAD
from tests import support

WORDS, VOCAB, STATES = (4, 5, 6), 7, 1009  # with EOS, four tokens can be written
seeds = st.integers(0, 10_000)


def toy(seed):
    return log_softmax(np.random.default_rng(seed).normal(0, 1.5, (STATES, VOCAB)), -1).astype("f4")


def follow(state, token):
    return (state * 31 + token) % STATES


@cache
def searcher(rows, **options):
    settings = DecodeSettings(**{"max_length": 5, "min_length": 0} | options)

    def run(table, seed):
        def step(state, previous, _):
            return table[follow(state, previous)], follow(state, previous)

        start, dice = jnp.zeros((rows, settings.beam_size), int), Dice.of(settings)
        return search(step, start, jnp.arange(rows), settings, dice._replace(seed=seed))

    return jax.jit(run)


def decode(table, rows=1, seed=0, **options):
    found = searcher(rows, **options)(table, seed)
    return [[tuple(t[t != PAD].tolist()) for t in row] for row in np.asarray(found.tokens)], found


def log_prob(table, tokens):
    states = list(itertools.accumulate([BOS, *tokens], follow))
    return sum(table[state, token] for state, token in zip(states, tokens, strict=False))


@given(seeds)
def test_a_beam_of_one_is_greedy(seed):
    table, tokens, state = toy(seed), [], BOS
    while len(tokens) < 5 and EOS not in tokens:
        tokens.append(max((EOS, *WORDS), key=lambda token: table[state, token]))
        state = follow(state, tokens[-1])
    assert decode(table, beam_size=1)[0] == [[tuple(tokens)]]


@pytest.mark.parametrize("penalty", [0.0, 0.6, 1.0, 2.0])
@given(seeds)
def test_a_wide_beam_equals_exhaustive_search(penalty, seed):
    table = toy(seed)
    ended = [(*words, EOS) for n in range(5) for words in itertools.product(WORDS, repeat=n)]
    replies = [*ended, *itertools.product(WORDS, repeat=5)]
    ranked = sorted(replies, key=lambda reply: -log_prob(table, reply) / len(reply) ** penalty)
    assert decode(table, beam_size=400, length_penalty=penalty)[0][0][:3] == ranked[:3]


@given(seeds)
def test_the_n_best_differ_and_stop_at_their_end(seed):
    table = toy(seed)
    (best,), found = decode(table, beam_size=4, max_length=8)
    assert len(set(best)) == 4
    assert all(EOS not in reply[:-1] for reply in best)
    np.testing.assert_allclose(found.log_prob[0], [log_prob(table, r) for r in best], atol=1e-4)


@pytest.mark.parametrize("method", [{}, {"beam_size": 3}, {"temperature": 1.0}], ids=str)
@given(seeds)
def test_minimum_length_and_blocking(method, seed):
    reply = decode(toy(seed), seed=seed, min_length=4, max_length=12, block_ngrams=2, **method)[0][
        0
    ][0]
    pairs = list(itertools.pairwise(reply))
    assert len(pairs) == len(set(pairs))
    assert set(reply[:4]) <= set(WORDS)


@given(st.lists(st.sampled_from(WORDS), max_size=8), st.integers(1, 4))
def test_blocking_bans_exactly_the_repeats(prefix, n):
    tokens = jnp.array(prefix + [PAD] * (9 - len(prefix)))
    banned = np.isneginf(filters.block_ngrams(jnp.zeros(VOCAB), tokens, len(prefix), n))
    seen = [prefix[i : i + n] for i in range(len(prefix) - n + 1)]
    assert [w for w in WORDS if banned[w]] == [w for w in WORDS if [*prefix, w][-n:] in seen]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"temperature": 1.0}, [0.1, 0.5, 0.25, 0.15]),
        ({"temperature": 0.5}, [0.01, 0.25, 0.0625, 0.0225]),
        ({"temperature": 1.0, "top_k": 2}, [0, 0.5, 0.25, 0]),
        ({"temperature": 1.0, "top_p": 0.8}, [0, 0.5, 0.25, 0.15]),
        ({"temperature": 1.0, "top_p": 0.01}, [0, 1, 0, 0]),
    ],
    ids=str,
)
def test_samples_follow_the_distribution(options, expected):
    table = np.tile(np.log([1, 1, 0.1, 1, 0.5, 0.25, 0.15], dtype="f4"), (STATES, 1))
    tokens = decode(table, rows=8000, max_length=1, **options)[1].tokens.ravel()
    shares = np.bincount(tokens, minlength=VOCAB)[[EOS, *WORDS]] / 8000
    np.testing.assert_allclose(shares, np.array(expected) / sum(expected), atol=0.02)
    assert (shares == 0).tolist() == [share == 0 for share in expected]


@given(seeds, st.floats(0.05, 0.99))
def test_top_p_equals_sorting(seed, p):
    probs = np.random.default_rng(seed).dirichlet(np.ones(50))
    order = np.argsort(-probs)
    kept = np.isfinite(jax.jit(filters.top_p)(np.log(probs), p))
    assert set(np.flatnonzero(kept)) == set(order[: np.searchsorted(probs[order].cumsum(), p) + 1])


@pytest.mark.parametrize(("name", "options"), [("bctce", ",copy"), ("hat", "")])
def test_a_reply_is_the_same_alone_and_beside_longer_ones(name, options):
    model, examples = support.small_model(name, options), support.random_examples(4)
    params = support.random_params(model, support.one_batch(model, examples))
    write = Writer(model, params, DecodeSettings(beam_size=3, max_length=6, batch_size=4))
    together = write(examples)
    assert len(np.unique(together, axis=0)) > 1
    np.testing.assert_array_equal(together, [write(examples[[n]])[0] for n in range(len(examples))])
