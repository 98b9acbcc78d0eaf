import random

import numpy as np
import pytest

from input_pipeline.errors import InputError
from input_pipeline.preparation.preprocessor import Preprocessor
from input_pipeline.reading.conversation import Conversation
from input_pipeline.settings import DataSettings, TopicSettings
from input_pipeline.tokens.split import Split
from input_pipeline.tokens.tokenizer import train_tokenizer
from input_pipeline.tokens.topics import Topics, fit_topics

PLANTED = [
    ["anchor", "harbour", "mast", "compass", "rudder", "tide"],
    ["pepper", "oven", "garlic", "recipe", "butter", "stew"],
    ["violin", "melody", "chorus", "rhythm", "piano", "trumpet"],
]
SETTINGS = TopicSettings(count=3, words=4, stop_words=2)
generator = random.Random(0)
DOCUMENTS = [" the and ".join(generator.choices(PLANTED[n % 3], k=8)) for n in range(300)]


@pytest.fixture(scope="module")
def tokenizer():
    return train_tokenizer(Split.of([Conversation.of(DOCUMENTS)]), 8000)


@pytest.fixture(scope="module")
def topics(tokenizer):
    return fit_topics(DOCUMENTS, tokenizer, SETTINGS)


def test_planted_topics_are_found_without_the_frequent_words(topics, tokenizer):
    for planted in PLANTED:
        _, topic = topics.assign([[f"The {planted[0]}!", ""]])
        words = set(tokenizer.decode(topics.pieces[topic]).split())
        assert len(words) == 4 and words < set(planted)


def test_one_seed_gives_one_set_of_topics_and_they_survive_saving(topics, tokenizer, tmp_path):
    fit_topics(DOCUMENTS, tokenizer, SETTINGS).save(tmp_path / "topics.npz")
    assert Topics.open(tmp_path / "topics.npz").key == topics.key


def test_a_history_gets_the_same_topic_alone_and_in_a_batch(topics, tokenizer):
    preprocessor = Preprocessor(DataSettings(), tokenizer, topics)
    chats = [Conversation.of(DOCUMENTS[n : n + 1 + n % 3]) for n in range(20)]
    together = preprocessor.requests(chats).topic.tolist()
    assert together == [preprocessor.requests([chat]).topic[0] for chat in chats]
    assert len(set(together)) == 3


def test_the_topic_comes_from_all_the_history_and_never_the_reply(topics):
    (_, sea), (_, food) = (topics.assign([[words[0], ""]]) for words in PLANTED[:2])
    turns = ["anchor mast", *["well"] * 30, "oven oven oven", ""]
    assert topics.assign([turns]).tolist()[-2:] == [sea, food]


def test_a_history_with_no_known_word_gets_the_first_topic(topics):
    assert topics.assign([["", "zzz 123", "?"]]).tolist() == [0, 0, 0]


def test_the_numbers_shrink_to_fit_a_small_corpus(tokenizer):
    pieces = fit_topics(DOCUMENTS[:45], tokenizer, TopicSettings()).pieces
    assert len(pieces) == 2
    assert all(1 < len(np.unique(row)) == len(row) < 6 for row in pieces)
    with pytest.raises(InputError, match="no_topic"):
        fit_topics(["123", "?"], tokenizer, TopicSettings())
