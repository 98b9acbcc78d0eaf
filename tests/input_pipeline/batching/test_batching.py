import contextlib
import importlib.util

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.batching.batch import FILLER
from input_pipeline.batching.feed import feed
from input_pipeline.batching.layout import ChannelShape, Shape, lay_out
from input_pipeline.batching.live import live_batch
from input_pipeline.batching.plan import Devices, Plan
from input_pipeline.reading.conversation import Conversation, Turn
from input_pipeline.tokens.split import Split
from input_pipeline.tokens.tokenizer import EOS
from tests import support

CHANNELS = ("utterance", "dialogue", "earlier", "turns", "document", "documents", "reply")
texts = st.lists(st.integers(4, 20), max_size=14)
dialogues = st.lists(
    st.tuples(st.lists(texts, min_size=2, max_size=6), texts), min_size=1, max_size=12
)


def plan_of(examples, **options):
    options = {"micro_batch_size": 4, "micro_batches": 2, "max_shapes": 4} | options
    return Plan(examples, (*CHANNELS, "topic_words"), lambda sizes: sum(sizes.values()), **options)


def expected(turns, document, reply):
    """What the limits of 3 turns, 8 tokens a turn and 12 a document should leave."""
    history = [turn[-8:] or [EOS] for turn in turns[-3:]]
    return {
        "utterance": history[-1:],
        "dialogue": [[token for turn in history for token in (*turn, EOS)]],
        "earlier": [[t for turn in history[:-1] for t in (*turn, EOS)]] if history[1:] else [],
        "turns": history[::-1],
        "documents": [document[:12] or [EOS]],
        "document": [document[:12] or [EOS]],
        "reply": [reply[:8] if len(reply) > 8 else [*reply, EOS]],
    }


def read_back(batch, devices):
    for device in range(devices):
        share = jax.tree.map(lambda x, device=device: np.split(x, devices)[device], batch)
        for row, number in enumerate(share.examples):
            yield number, {name: rows_of(share, name, row) for name in CHANNELS}


def rows_of(batch, channel, row):
    text = getattr(batch, channel)
    grid, mask = (
        x.reshape(len(batch.examples), -1, text.length)[row] for x in (text.grid, text.mask)
    )
    slots = [cells[real] for cells, real in zip(grid, mask, strict=True) if real.any()]
    for sequence in slots:
        assert text.positions[sequence].tolist() == list(range(len(sequence)))
        assert text.grid.ravel()[text.cells[sequence]].tolist() == sequence.tolist()
        if channel == "turns":  # one keeps to a bin, and rows may share it
            assert len(set(sequence // text.grid.shape[-1])) == 1
        else:
            assert (text.rows[sequence] // len(grid) == row).all()
    return [text.ids[sequence].tolist() for sequence in slots]


@given(dialogues, st.integers(1, 7), st.integers(1, 3))
def test_an_epoch_holds_every_example_once_and_whole(dialogues, size, devices):
    plan = plan_of(support.examples_of(dialogues), micro_batch_size=size, devices=Devices(devices))
    rows = [row for batch in plan for row in read_back(batch, devices)]
    wanted = [
        expected(t[:n], document, t[n]) for t, document in dialogues for n in range(1, len(t))
    ]
    assert sorted((row for row in rows if row[0] != FILLER), key=lambda r: r[0]) == list(
        enumerate(wanted)
    )
    assert not any(any(channels.values()) for number, channels in rows if number == FILLER)


def test_the_layouts_are_as_their_docstrings_show():
    examples = support.examples_of([([[5, 6, 7], [4]], []), ([[8, 9], [4]], [])])
    (batch,) = lay_out(
        examples, np.arange(2), Shape(2, {"utterance": ChannelShape(1, 4, 6)}, False)
    )
    assert [x.tolist() for x in batch.utterance] == [
        [5, 6, 7, 8, 9, 0],
        [0, 1, 2, 0, 1, 0],
        [0, 1, 2, 4, 5, 8],
        [[0, 1, 2, 6], [3, 4, 6, 6]],
    ]
    examples = support.examples_of([([[5, 6, 7], [8], [4]], [])])
    (batch,) = lay_out(examples, np.arange(2), Shape(2, {"turns": ChannelShape(2, 4, 4, 2)}, False))
    assert (batch.turns.ids.tolist(), batch.turns.positions.tolist()) == (
        [5, 6, 7, 8],
        [0, 1, 2, 0],
    )
    assert batch.turns.grid.tolist() == [[[0, 1, 2, 4], [4, 4, 4, 4]], [[3, 4, 4, 4], [0, 1, 2, 4]]]


def test_batch_n_depends_on_the_seed_and_n_alone():
    examples = support.random_examples(200)

    def numbers(steps, **options):
        plan = plan_of(examples, **options)
        laid_out = {n: np.concatenate([batch.examples for batch in plan.lay_out(n)]) for n in steps}
        return {n: sorted(batch[batch != FILLER]) for n, batch in laid_out.items()}

    epoch = plan_of(examples).steps_per_epoch
    first = numbers([0, 5, epoch, 3 * epoch + 1])
    assert first == numbers([3 * epoch + 1, epoch, 5, 0], devices=Devices(3))
    assert first[0] != first[epoch]
    assert first[0] != numbers([0], seed=1)[0]


def test_shapes_are_few_and_save_padding():
    examples = support.random_examples(400)

    def cells(plan):
        return sum(getattr(batch, name).grid.size for batch in plan for name in CHANNELS)

    plan = plan_of(examples)
    batches = [batch for step in range(3 * plan.steps_per_epoch) for batch in plan.lay_out(step)]
    assert 1 < len({str(jax.tree.map(np.shape, batch)) for batch in batches}) <= 4
    assert cells(plan) < 0.85 * cells(plan_of(examples, max_shapes=1))


def test_neighbours_share_their_turns():
    def tokens(neighbours):
        options = {"micro_batch_size": 8, "max_shapes": 1, "neighbours": neighbours}
        return sum(x.turns.real.sum() for x in plan_of(support.random_examples(200), **options))

    assert tokens(8) < 0.7 * tokens(1)


def test_examples_that_overflow_a_shape_are_spread_over_several_batches():
    examples = support.examples_of([([[5], [6] * 7], [])] * 4)
    batches = list(
        lay_out(examples, np.arange(4), Shape(4, {"reply": ChannelShape(1, 8, 16)}, False))
    )
    assert [batch.examples.tolist() for batch in batches] == [[0, 1, -1, -1], [-1, -1, 2, 3]]


def test_a_live_batch_keeps_its_shape_as_the_conversation_grows():
    examples = support.examples_of([([[5] * n for n in range(1, 12)], [7, 8])])
    batches = [live_batch(examples[[row]], CHANNELS) for row in range(len(examples))]
    assert len({str(jax.tree.map(np.shape, batch)) for batch in batches}) == 1


@given(
    st.lists(st.integers(4, 6), min_size=2, max_size=8), st.sampled_from(["custom", "personachat"])
)
def test_each_turn_is_shown_its_own_document_but_never_anothers_persona(documents, corpus):
    split = Split.of([Conversation(tuple(Turn("9", str(d)) for d in documents))])
    examples = support.examples_in(split, corpus=corpus)
    channels = {"turns": ChannelShape(3, 8, 240, 8), "documents": ChannelShape(4, 12, 400)}
    (batch,) = lay_out(examples, np.arange(len(examples)), Shape(len(examples), channels, False))
    for row in range(len(examples)):
        held, depth = rows_of(batch, "documents", row), len(rows_of(batch, "turns", row))
        expected = documents[row::-1] if corpus == "custom" else [documents[row + 1]] * depth
        assert held[0] == [documents[row + 1]]
        assert [held[slot][0] for slot in batch.shown[row, :depth]] == expected[:depth]


def test_a_pinned_document_is_the_oldest_turn_and_never_pushed_out():
    examples = support.examples_of([([[4], [5], [6], [7]], [9])], document_as_turn=True)
    histories = [support.sequences(examples, row, "turns") for row in range(3)]
    assert histories == [[[4], [9]], [[5], [4], [9]], [[6], [5], [9]]]


@pytest.mark.parametrize("has_tensorflow", [True, False])
def test_the_feed_gives_the_plan_in_order(has_tensorflow, monkeypatch):
    if not has_tensorflow:
        monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    plan = plan_of(support.random_examples(100))
    with contextlib.closing(feed(plan, range(25, 40))) as steps:
        jax.tree.map(
            np.testing.assert_array_equal, list(steps), [plan.lay_out(n) for n in range(25, 40)]
        )


def test_hosts_lay_out_their_own_shares_and_divide_an_overflow_alike():
    examples = support.examples_of([([[4], [5] * length], []) for length in (1, 1, 7, 7)])
    shape = Shape(2, {"reply": ChannelShape(1, 8, 8)}, False)
    whole = list(lay_out(examples, np.arange(4), shape))
    first, second = (list(lay_out(examples, np.arange(4), shape, np.s_[n : n + 1])) for n in (0, 1))
    assert len(whole) == 2
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), first, second)
    jax.tree.map(np.testing.assert_array_equal, joined, whole)
