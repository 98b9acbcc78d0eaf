"""The search, on a toy model whose next token depends on all of the prefix."""

import itertools
from collections import Counter
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from dialogue_jax.config import get_config, settings_of
from dialogue_jax.decoding import consensus, filters
from dialogue_jax.decoding.generator import Generator
from dialogue_jax.decoding.sampling import Sampling, sample
from dialogue_jax.decoding.search import Search, SearchState
from dialogue_jax.decoding.speculation import GUESSES, guess, speculate
from dialogue_jax.decoding.writer import Writer
from dialogue_jax.settings import DecodeSettings
from input_pipeline.batching.live import live_batch
from input_pipeline.errors import InputError
from input_pipeline.tokens.tokenizer import BOS, EOS, PAD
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

        start, sampling = jnp.zeros((rows, settings.hypotheses), int), Sampling.of(settings)
        return Search(step, settings, jnp.arange(rows), sampling._replace(seed=seed))(start)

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


def test_samples_follow_the_distribution_over_a_vocabulary_of_several_blocks():
    probs = np.zeros(200)
    probs[[0, 63, 64, 70, 199]] = 0.1, 0.2, 0.05, 0.25, 0.4  # and none in the third block
    settings, log_probs = DecodeSettings(temperature=1.0), jnp.log(np.tile(probs, (100, 80, 1)))
    tokens = sample(
        log_probs, jnp.arange(100), jnp.indices((100, 80))[1], 0, settings, Sampling.of(settings)
    )
    shares = np.bincount(tokens.ravel()) / tokens.size
    np.testing.assert_allclose(shares, probs, atol=0.02)
    np.testing.assert_array_equal(shares > 0, probs > 0)


def plain_likeness(ours, theirs, weight):
    def f_score(n):
        a, b = (Counter(x[i : i + n] for i in range(len(x) - n + 1)) for x in (ours, theirs))
        return (a & b).total() / max((1 - weight) * a.total() + weight * b.total(), 1)

    orders = min(max(len(ours), len(theirs), 1), consensus.ORDERS)
    return np.mean([f_score(n + 1) for n in range(orders)])


def test_a_short_answer_that_most_samples_give_is_the_consensus():
    drawn = [[4, 5, 6, 4, EOS]] * 5 + [[5, EOS, PAD, PAD, PAD]] * 7
    assert consensus.by_consensus(jnp.array([drawn]), 0.9)[0, 0] >= 5


@given(seeds)
def test_the_best_sample_has_ended_and_agrees_most_with_the_others(seed):
    table = toy(seed)
    (drawn,), found = decode(
        table, seed=seed, temperature=1.5, candidates=8, recall=0.7, max_length=7
    )
    texts = [tuple(token for token in reply if token != EOS) for reply in drawn]
    agreement = [
        np.mean([plain_likeness(ours, theirs, 0.7) for theirs in texts[:n] + texts[n + 1 :]])
        for n, ours in enumerate(texts)
    ]
    assert (np.diff(np.add(agreement, [EOS in reply for reply in drawn])) < 1e-5).all()
    np.testing.assert_allclose(found.log_prob[0], [log_prob(table, r) for r in drawn], atol=1e-4)


@given(seeds)
def test_samples_are_the_same_when_the_last_few_go_on_alone(seed):
    table, options = toy(seed), {"rows": 3, "seed": seed, "temperature": 1.0, "max_length": 12}
    fewer, _ = decode(table, candidates=15, **options)
    more, found = decode(table, candidates=16, **options)
    assert all(Counter(a) < Counter(b) for a, b in zip(fewer, more, strict=True))
    expected = [[log_prob(table, reply) for reply in row] for row in more]
    np.testing.assert_allclose(found.log_prob, expected, atol=1e-4)


def test_asking_for_one_method_puts_another_aside():
    own = DecodeSettings(temperature=0.8, top_k=9, candidates=8, recall=0.8, min_length=3)
    assert own.but(beam_size=5) == DecodeSettings(beam_size=5, min_length=3)
    assert own.but(temperature=0) == own.but(beam_size=1) == DecodeSettings(min_length=3)
    assert own.but(temperature=1.0).candidates == 8
    assert (
        settings_of(get_config("hat:demo,tuned", {"decode.beam_size": "5"})).decode.beam_size == 5
    )
    assert DecodeSettings(beam_size=5).but(temperature=1.0) == DecodeSettings(temperature=1.0)
    with pytest.raises(InputError, match="not both"):
        own.but(beam_size=5, temperature=1.0)
    with pytest.raises(InputError, match="need a temperature"):
        DecodeSettings(candidates=2)
    with pytest.raises(InputError, match="at most 16,384"):
        own.but(candidates=500)
    with pytest.raises(InputError, match="at most 512"):
        own.but(candidates=1000, max_length=4)


@given(seeds, st.floats(0.05, 0.99))
def test_top_p_equals_sorting(seed, p):
    probs = np.random.default_rng(seed).dirichlet(np.ones(50))
    order = np.argsort(-probs)
    kept = np.isfinite(jax.jit(filters.top_p)(np.log(probs), p))
    assert set(np.flatnonzero(kept)) == set(order[: np.searchsorted(probs[order].cumsum(), p) + 1])


def test_each_turn_of_a_chat_has_noise_of_its_own():
    model, examples = support.small_model("hred"), support.random_examples(4)
    params = support.random_params(model, support.one_batch(model, examples))
    write = Writer(model, params, DecodeSettings(temperature=1e6, min_length=6, max_length=6))
    first, second, again = (write(examples[[n]]).tolist() for n in (1, 2, 1))
    assert first == again != second


@pytest.mark.parametrize(("name", "options"), [("bctce", ",copy"), ("hat", "")])
def test_a_reply_is_the_same_alone_and_beside_longer_ones(name, options):
    model, examples = support.small_model(name, options), support.random_examples(4)
    params = support.random_params(model, support.one_batch(model, examples))
    write = Writer(model, params, DecodeSettings(beam_size=3, max_length=6, batch_size=4))
    together = write(examples)
    assert len(np.unique(together, axis=0)) > 1
    np.testing.assert_array_equal(together, [write(examples[[n]])[0] for n in range(len(examples))])


@cache
def speculator(**options):
    settings = DecodeSettings(max_length=20, **options)

    def run(table, source):
        def step_through(states, previous, position):
            """Its state is the toy's at each position, so that it can go back to any of them."""
            for n, token in enumerate(previous):
                states = states.at[position + n + 1].set(follow(states[position + n], token))
            return table[states[position + 1 + jnp.arange(len(previous))]], states

        rows, states = jnp.arange(1), jnp.zeros(settings.max_length + GUESSES + 1, int)
        search = Search(None, settings, rows, Sampling.of(settings))
        start = SearchState.start(states, rows, settings)
        return speculate(search, step_through, source, start, settings.max_length).hypotheses

    return jax.jit(run)


@pytest.mark.parametrize(
    "rules", [{"min_length": 12}, {"min_length": 4, "block_ngrams": 3}], ids=str
)
@given(seeds, st.lists(st.integers(0, 29), max_size=4))
def test_speculation_gives_the_greedy_reply_however_good_its_guesses(rules, seed, mistakes):
    _, plain = decode(toy(seed), max_length=20, **rules)
    source = np.pad(plain.tokens.ravel(), 5, constant_values=WORDS[0])
    source[mistakes] = WORDS[1]
    found = speculator(**rules)(toy(seed), source)
    np.testing.assert_array_equal(found.tokens, plain.tokens)
    np.testing.assert_allclose(found.log_prob, plain.log_prob, atol=1e-4)


def test_a_guess_follows_the_longest_match():
    source = jnp.array([9, 5, 6, 4, 5, *range(10, 20)])
    assert guess(source, jnp.array([7, 4, 5, PAD]), 3).tolist() == list(range(10, 10 + GUESSES))


@pytest.mark.parametrize("name", ["transformer", "bctce,copy"])
def test_a_pretrained_model_speculates_alone_and_writes_what_it_does_in_a_batch(name):
    name, comma, options = name.partition(",")
    model = support.small_model(name, f",pretrained{comma}{options}")
    examples, settings = support.random_examples(4), DecodeSettings(min_length=12, max_length=12)
    params = support.random_params(model, support.one_batch(model, examples))
    together, generator = Writer(model, params, settings)(examples), Generator(model, settings)
    start, advance = jax.jit(generator.start), jax.jit(generator.advance)
    for row, expected in enumerate(together):
        batch = live_batch(examples[[row]], model.reads)
        prefill, state = start(params, batch, Sampling.of(settings))
        quoted = prefill._replace(ids=prefill.ids.at[0, :12].set(expected))
        assert advance(params, quoted, state, 1).position == 1 + GUESSES
        for source in (prefill, quoted):
            found = advance(params, source, state, 12).hypotheses
            np.testing.assert_array_equal(found.tokens[0, 0], expected)


def test_dropping_finished_rows_changes_no_reply():
    model, examples = support.small_model("bctce", ",pretrained"), support.random_examples(7)
    batch, settings = (
        support.one_batch(model, examples),
        DecodeSettings(max_length=40, temperature=9.0, candidates=4),
    )
    params, generator = support.random_params(model, batch), Generator(model, settings)
    halved = jax.jit(generator)(params, batch, Sampling.of(settings)).tokens
    start = jax.jit(generator.start)(params, batch, Sampling.of(settings))
    whole = jax.jit(generator.advance)(params, *start, 40).hypotheses.tokens
    np.testing.assert_array_equal(halved, whole)
    assert len(np.unique((whole != PAD).sum(-1).max(1))) > 2
