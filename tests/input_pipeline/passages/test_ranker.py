import json
import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.passages.ranker import Ranker, fit_ranker, ranked_passages
from input_pipeline.passages.selection import SPANS
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.preparation.preprocessor import Preprocessor
from input_pipeline.reading.conversation import Conversation
from input_pipeline.settings import DataSettings
from input_pipeline.tokens.split import Split
from input_pipeline.tokens.tokenizer import train_tokenizer

WORDS = [a + b + c for a in "bdfgklmnp" for b in "aeiou" for c in ("rt", "sk", "x", "zz")]


def article(seed, sentences=12):
    choose = random.Random(seed).sample
    return [f"{' '.join(choose(WORDS, 6)).capitalize()}." for _ in range(sentences)]


def chat(seed, step=1):
    """The user quotes a sentence, and the agent the one that comes `step` after it."""
    sentences = article(seed)
    asked = random.Random(seed).sample(range(len(sentences) - step), 3)
    turns = [turn for n in asked for turn in (sentences[n], sentences[n + step])]
    return Conversation.of(turns, " ".join(sentences))


@pytest.fixture(scope="module")
def tokenizer():
    return train_tokenizer(Split.of(map(chat, range(30))), 500)


def examples_of(conversations, tokenizer, limit=40):
    """An example for every second turn."""
    preprocessor = Preprocessor(DataSettings(document_tokens=limit), tokenizer, None)
    split = Split.of(conversations)
    turns = np.arange(1, len(split.documents), 2)
    return preprocessor.examples(split, turns, *preprocessor.encode(split))


@pytest.fixture(scope="module")
def training(tokenizer):
    return examples_of(map(chat, range(60)), tokenizer)


@pytest.fixture(scope="module")
def fitted(training, tokenizer):
    return fit_ranker(training, tokenizer)


@pytest.fixture(scope="module", params=["learned", "bm25"])
def ranker(request, fitted):
    return fitted[0] if request.param == "learned" else None


def best_spans(examples, passages, tokenizer):
    return [
        tokenizer.decode(examples.tokens[document][start:stop]).strip()
        for document, spans in zip(examples.document, passages, strict=True)
        for start, stop, mark in spans
        if mark == 1
    ]


def accuracy(examples, passages, tokenizer):
    replies = map(examples.split.text, examples.reply)
    return np.mean(list(map(str.startswith, best_spans(examples, passages, tokenizer), replies)))


def test_it_learns_what_bm25_cannot_know(fitted, training, tokenizer):
    ranker, passages = fitted
    new = examples_of(map(chat, range(100, 120)), tokenizer)
    assert accuracy(training, passages, tokenizer) > 0.9
    assert accuracy(new, ranked_passages(new, tokenizer, ranker), tokenizer) > 0.9
    assert accuracy(new, ranked_passages(new, tokenizer, None), tokenizer) < 0.1


@pytest.mark.parametrize(
    "conversations",
    [
        [chat(seed) for seed in range(10)],
        [chat(seed, step=0) for seed in range(60)],
        [Conversation.of(["Hello", "Hi"])] * 200,
    ],
    ids=["too few", "bm25 is right", "no documents"],
)
def test_bm25_stays_when_there_is_nothing_to_learn(conversations, tokenizer):
    examples = examples_of(conversations, tokenizer)
    ranker, passages = fit_ranker(examples, tokenizer)
    assert ranker is None
    np.testing.assert_array_equal(passages, ranked_passages(examples, tokenizer, None))


def test_fitting_repeats_exactly_and_survives_saving(fitted, training, tokenizer):
    again, passages = fit_ranker(training, tokenizer)
    assert again.to_bytes() == fitted[0].to_bytes()
    np.testing.assert_array_equal(passages, fitted[1])
    np.testing.assert_array_equal(
        ranked_passages(training, tokenizer, Ranker.from_bytes(again.to_bytes())),
        ranked_passages(training, tokenizer, again),
    )


def test_neither_the_reply_nor_a_later_turn_is_read(ranker, tokenizer):
    whole = chat(100)
    passages = ranked_passages(examples_of([whole], tokenizer), tokenizer, ranker)
    for row, spans in enumerate(passages):
        live = Conversation(whole.turns[: 2 * row + 1]).awaiting_reply()
        request = examples_of([live], tokenizer)[-1:]
        np.testing.assert_array_equal(ranked_passages(request, tokenizer, ranker)[0], spans)


def test_the_sentence_is_found_in_a_long_document(fitted, tokenizer):
    sentences = article(0, 2000)
    request = examples_of([Conversation.of([sentences[1500], ""], " ".join(sentences))], tokenizer)
    for ranker, expected in ((fitted[0], 1501), (None, 1500)):
        [best] = best_spans(request, ranked_passages(request, tokenizer, ranker), tokenizer)
        assert best.startswith(sentences[expected])


@given(st.text("abA .!,\n。猫▁", max_size=500), st.text("ab 猫", max_size=9), st.integers(1, 300))
def test_spans_keep_their_order_within_the_limit(ranker, tokenizer, document, turn, limit):
    request = examples_of([Conversation.of([turn, ""], document)], tokenizer, limit)
    [spans] = ranked_passages(request, tokenizer, ranker)
    total, used = len(request.tokens[request.document[0]]) - 1, np.count_nonzero(spans[:, 1])
    starts, stops, marks = spans[:used].T
    assert spans.shape == (SPANS, 3)
    assert not spans[used:].any()
    assert (starts < stops).all()
    assert (np.r_[0, stops] <= np.r_[starts, total]).all()
    assert (stops - starts).sum() == total if total <= limit else (stops - starts).sum() <= limit
    assert marks.tolist().count(1) == (total > 0)
    assert max(map(marks.tolist().count, (2, 3))) <= 1


def test_ranking_imports_neither_scikit_learn_nor_scipy():
    code = "import sys, input_pipeline.passages.ranker\n"
    code += "print({'scipy', 'sklearn'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_corpus_too_small_to_teach_a_ranker_keeps_an_earlier_one(fitted, tokenizer, tmp_path):
    records = [
        {"turns": [x.text for x in c.turns], "document": c.document} for c in map(chat, [1, 2])
    ]
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, records)))
    settings = DataSettings(source=str(tmp_path), form="prompt", document_tokens=40)
    corpus = PreparedCorpus(settings)
    preprocessor = corpus.with_limits_and_ranker(Preprocessor(settings, tokenizer, None, fitted[0]))
    train = corpus.examples("train", preprocessor)
    assert preprocessor.ranker is fitted[0]
    np.testing.assert_array_equal(train.passages, ranked_passages(train, tokenizer, fitted[0]))
