"""How often the compiler runs, which is what users wait for."""

import contextlib
import itertools
import logging
import threading

import jax.numpy as jnp
import numpy as np
import pytest

import dialogue_jax
from dialogue_jax.decoding.writer import Writer
from dialogue_jax.serving.engine import Engine, Job
from dialogue_jax.settings import DecodeSettings, TrainSettings
from dialogue_jax.training.step import TrainStep
from input_pipeline.reading.conversation import Conversation
from tests import support


@pytest.fixture
def compiled(caplog):
    """Gives what a block has compiled, once it has ended."""

    @contextlib.contextmanager
    def block():
        names = []
        with caplog.at_level(logging.DEBUG, "jax"):  # `jax.log_compiles` would miss other threads
            caplog.clear()
            yield names
        names += [line.split()[1] for line in caplog.messages if line.startswith("Compiling")]

    return block


def test_training_compiles_once_for_each_shape(own_file, tmp_path, compiled):
    changes = {"data.source": own_file, "train.batch_size": 8, "train.epochs": 3}
    with compiled() as names:
        dialogue_jax.train(dialogue_jax.get_config("seq:custom,tiny", changes), tmp_path)
    assert names.count("jit(_add_micro_batch)") == 2
    assert len(names) <= 12


def test_seeds_differ_in_their_weights_and_dropout_but_not_in_their_programs():
    model = support.small_model("seq")
    batch = support.one_batch(model, support.random_examples())
    steps = [TrainStep(model, TrainSettings(seed=seed), jnp.float32) for seed in (1, 2)]
    params, others = (step.initial_state(batch).params for step in steps)
    assert (params["embed"]["embedding"] != others["embed"]["embedding"]).all()
    assert len({step.sums(params, [batch], 0).loss.item() for step in steps}) == 2
    arguments = steps[0].zeros(params), params, batch, *np.int32([0, 0, 0])
    assert len({step.accumulate.lower(*arguments).as_text() for step in steps}) == 1


@pytest.mark.parametrize("name", ["bctce", "hat"])
def test_nothing_compiles_as_a_conversation_grows_or_sampling_changes(trained, name, compiled):
    model, turns = dialogue_jax.load(trained(name)), ["Hello"]
    with compiled() as first:
        model.reply(turns, temperature=1.0, top_p=0.9, max_length=9)
    with compiled() as later:
        for n in range(1, 13):
            turns.append("apple river " * 3 * n)
            sampling = {"temperature": n / 10, "top_p": n / 12, "seed": n}
            model.reply(turns, "Word: tiger. " * 30 * n, max_length=9, **sampling)
    assert first
    assert not later


@pytest.mark.parametrize("name", ["bctce", "hat"])
def test_many_single_replies_move_to_a_bucketed_shape_and_stay_the_same(name):
    model = support.small_model(name)
    example = support.random_examples(history_turns=9, document_tokens=200)[[4]]
    params = support.random_params(model, support.one_batch(model, example))
    write = Writer(model, params, DecodeSettings(max_length=5, min_length=5))
    largest = [write(example).tolist() for _ in range(17)]
    assert write.settle() == 1
    assert write(example).tolist() == largest[0]


@pytest.mark.parametrize("own", [{}, {"decode.temperature": 0.7, "decode.candidates": 2}])
def test_a_server_starts_with_five_programs_and_no_request_waits_for_more(
    trained, own, compiled, monkeypatch
):
    monkeypatch.setattr("dialogue_jax.decoding.writer._REPLIES_BEFORE_TUNING", 1000)
    model = dialogue_jax.load(trained("bctce"), overrides={"decode.max_length": 11} | own)
    job = Job(Conversation.of(["Which word?"], "Word: tiger."))
    with compiled() as at_start:
        engine = Engine(model)
        engine.settle()
    with compiled() as later:
        for temperature, top_p in itertools.product([None, 0, 0.3, 2], [None, 0, 0.5, 1]):
            engine([job._replace(temperature=temperature, top_p=top_p)])
        engine([job._replace(wants_explanation=True)])
        engine([job._replace(listener=print)])
    assert 0 < len(at_start) <= 5
    assert not later


def test_a_server_takes_a_larger_batch_only_once_it_is_compiled(trained, compiled, monkeypatch):
    engine = Engine(dialogue_jax.load(trained("bctce")))
    engine.settle()
    jobs = [Job(Conversation.of(["Which word?"], "Word: tiger."))] * 3
    release, rehearse = threading.Event(), engine._rehearse
    monkeypatch.setattr(engine, "_rehearse", lambda *x: release.wait() and rehearse(*x))
    meanwhile = engine.capacity(jobs)
    release.set()
    engine.settle()
    assert (meanwhile, engine.capacity(jobs), engine.capacity(jobs[:1])) == (1, 4, 1)
    with compiled() as later:
        assert len(engine(jobs)) == 3
    assert not later
