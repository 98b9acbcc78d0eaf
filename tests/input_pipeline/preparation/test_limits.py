"""How much of a text a model reads, and that its white space does not matter."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.batching.live import max_shape
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.preparation.preprocessor import Preprocessor
from input_pipeline.reading.formats.records import conversation_of
from input_pipeline.settings import DataSettings
from input_pipeline.tokens.quoting import text_of
from tests import support

ARTICLE = " ".join(f"The {word} is not a stone." for word in support.WORDS)
SPACES = st.text(" \t\n\r\u00a0\u2003", min_size=1, max_size=3)


def encoder_for(chats, folder, **settings):
    (folder / "train.jsonl").write_text("\n".join(map(json.dumps, chats)))
    return PreparedCorpus(DataSettings(source=str(folder), **settings)).preprocessor(None)


@pytest.fixture(scope="module")
def tokenizer(own_file):
    return PreparedCorpus(DataSettings(source=str(own_file))).preprocessor(None).tokenizer


def request(tokenizer, turns, document="", **settings):
    preprocessor = Preprocessor(DataSettings(**settings), tokenizer, None)
    return preprocessor.requests([conversation_of({"turns": turns, "document": document})])


@pytest.mark.parametrize(("words", "limit"), [(3, 50), (80, 80), (900, 256)])
def test_limits_follow_the_data_between_a_floor_and_a_cap(words, limit, tmp_path):
    chats = [{"turns": ["river " * 60, "apple " * words]}] * 30
    settings = encoder_for(chats, tmp_path, turn_tokens=0).settings
    assert (settings.reply_tokens, settings.turn_tokens) == (limit, max(limit, 60))


@pytest.mark.parametrize("form", ["plain", "speakers", "prompt"])
@pytest.mark.parametrize("channel", ["utterance", "dialogue", "turns"])
def test_the_end_of_a_long_message_is_read(form, channel, tokenizer):
    example = request(tokenizer, ["Fine.", "apple " * 500 + "Which word?"], form=form)
    assert tokenizer.decode(support.sequences(example, 0, channel)[0]).endswith("Which word?")


def test_a_generous_limit_on_history_costs_nothing_in_a_short_conversation(tokenizer):
    short, long = (request(tokenizer, ["Fine."] * n, history_turns=100) for n in (3, 90))
    depths = [max_shape(x, ["turns"]).channels["turns"].sequences for x in (short, long)]
    assert depths == [16, 100]


@pytest.mark.parametrize("form", ["plain", "prompt"])
@given(st.data())
def test_white_space_does_not_change_what_is_read(form, tokenizer, data):
    def read(question, document):
        example = request(tokenizer, [question], document, form=form, document_tokens=40)
        return [support.sequences(example, 0, name) for name in ("dialogue", "document")]

    texts = "Is the tiger a stone?", ARTICLE
    assert read(*(re.sub(" ", lambda _: data.draw(SPACES), x) for x in texts)) == read(*texts)


@pytest.mark.parametrize(
    "quoted", ["Bring these:\n1. an apple\n2. a piano", "```\nif apple:\n    eat(it)\n```"]
)
def test_a_quoted_list_or_code_keeps_its_lines(quoted, tokenizer):
    example = request(tokenizer, ["Which?"], f"Read\non. {quoted} That is all.")
    assert text_of(tokenizer.encode([quoted])[0], example, tokenizer) == quoted
