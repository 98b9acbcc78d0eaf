import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.preparation.preprocessor import Preprocessor
from input_pipeline.reading.conversation import Conversation
from input_pipeline.settings import DataSettings
from input_pipeline.tokens.split import Split
from input_pipeline.tokens.tokenizer import train_tokenizer
from tests import support

FACT = "The Zeppelin was grey. It flew in 1900."


def filler(sentences, seed=0):
    choose = random.Random(seed).choices
    return " ".join(f"The {' '.join(choose(support.WORDS, k=7))}." for _ in range(sentences))


@pytest.fixture(scope="module")
def tokenizer():
    return train_tokenizer(Split.of([Conversation.of([filler(50), FACT])]), 400)


def passages(examples, tokenizer, row=0, channel="document"):
    return tokenizer.decode(support.sequences(examples, row, channel)[0])


def request(tokenizer, turns, document, limit):
    preprocessor = Preprocessor(DataSettings(document_tokens=limit), tokenizer, None)
    return preprocessor.requests([Conversation.of(turns, document)])


@pytest.mark.parametrize("channel", ["document", "documents"])
@pytest.mark.parametrize("after", [0, 300])
def test_the_passage_that_the_conversation_asks_for_is_read(tokenizer, channel, after):
    document = f"{filler(600)} {FACT} {filler(after, 1)}"
    asking = request(
        tokenizer, ["I saw a zeppelin.", "Did you?", "When did it fly?"], document, 300
    )
    assert FACT in passages(asking, tokenizer, channel=channel)
    silent = passages(request(tokenizer, ["Hello"], document, 300), tokenizer, channel=channel)
    assert len(silent) > 300
    assert document.startswith(silent)


def test_the_newest_turn_counts_most(tokenizer):
    document = f"Mars is red. {filler(50)} Venus is hot. {filler(50)}"
    for turns in (["Mars?", "Venus?"], ["Venus?", "Mars?"]):
        assert passages(request(tokenizer, turns, document, 30), tokenizer).startswith(
            turns[1][:-1]
        )


@given(st.text("ab .!\n。猫▁", max_size=400), st.text("ab 猫", max_size=9), st.integers(1, 300))
def test_passages_keep_their_order_within_the_limit(tokenizer, document, turn, limit):
    example = request(tokenizer, [turn], document, limit)
    starts, lengths = (part[0, 0] for part in example.spans("document"))
    starts, lengths = starts[lengths > 0], lengths[lengths > 0]
    first, end = example.tokens.offsets[example.document[0] + np.arange(2)]
    assert 0 < lengths.sum() <= limit
    assert (np.r_[first, starts + lengths] <= np.r_[starts, end]).all()
    if 1 < end - first <= limit + 1:
        assert lengths.sum() == end - first - 1


def test_training_reads_the_passages_that_use_would(tmp_path):
    document = f"{filler(100)} {FACT}"
    record = {"turns": ["Was the zeppelin grey?", "Yes.", "And the horse?", "No."]}
    (tmp_path / "train.jsonl").write_text(json.dumps(record | {"document": document}))
    corpus = PreparedCorpus(DataSettings(source=str(tmp_path), document_tokens=60))
    preprocessor = corpus.preprocessor(None)
    examples = corpus.examples("train", preprocessor)
    assert FACT in passages(examples, preprocessor.tokenizer)
    for row in range(3):
        live = preprocessor.requests([Conversation.of(record["turns"][: row + 1], document)])
        assert passages(examples, preprocessor.tokenizer, row) == passages(
            live, preprocessor.tokenizer
        )
