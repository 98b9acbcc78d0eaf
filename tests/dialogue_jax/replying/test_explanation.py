import io
import json
from dataclasses import replace

import numpy as np
import pytest

import dialogue_jax
from dialogue_jax import registry
from dialogue_jax.replying.explanation import _words, explain
from input_pipeline.batching.live import live_batch
from input_pipeline.preparation.preprocessor import Preprocessor
from input_pipeline.reading.conversation import Conversation
from input_pipeline.settings import DataSettings
from input_pipeline.tokens.split import Split
from input_pipeline.tokens.tokenizer import train_tokenizer
from tests import support

TURNS = ["I like apple river stone cloud bread glass", "Fine.", "Which word?"]


def test_a_copied_word_points_at_the_document(trained):
    model = dialogue_jax.load(trained("bctce"))
    found = json.loads(json.dumps(model.explain(TURNS, "Word: tiger.")))
    assert found["reply"] == "".join(found["words"]).strip() == "It is tiger."
    document, *turns = found["sources"]
    assert ["".join(turn["words"]).strip() for turn in turns] == TURNS
    assert document["words"][np.argmax(document["weights"][-1])] == " tiger."
    assert found["pointed"][-1] > found["pointed"][0]


def test_hats_weights_on_turns_words_and_the_topic_each_sum_to_one(trained):
    found = dialogue_jax.load(trained("hat")).explain(TURNS)
    *turns, topic = found["sources"]
    assert found["pointed_label"] == "from the topic"
    assert np.sum([turn["total"] for turn in turns], 0) == pytest.approx(1, abs=1e-2)
    assert np.sum(topic["weights"], 1) == pytest.approx(1, abs=1e-2)
    for turn in turns:
        assert np.sum(turn["weights"], 1) == pytest.approx(turn["total"], abs=1e-2)


def explain_untrained(model):
    conversation = Conversation.of(["ab cd", "cd"], "cd ab")
    tokenizer = train_tokenizer(Split.of([conversation]), 300)
    limits = DataSettings(turn_tokens=8, document_tokens=8, history_turns=2)
    example = Preprocessor(limits, tokenizer, None).requests([conversation])
    example = replace(example, topic_pieces=np.array([[5, 6]]))
    model = model.clone(vocab_size=len(tokenizer))
    params = support.random_params(model, live_batch(example, (*model.reads, "reply")))
    return explain(model, params, tokenizer, example, tokenizer.encode(["ab"])[0])


def test_a_hat_that_copies_shows_from_where():
    found = explain_untrained(support.small_model("hat", ",no_attention,copy"))
    assert 0.3 < sum(x["total"][0] for x in found["sources"] if x["kind"] == "turn") <= 1
    assert found["pointed_label"] == "copied or from the topic"


@pytest.mark.parametrize("name", ["seq", "d3g", "transformer", "itdd", "hred", "dshred", "recosa"])
def test_the_baselines_show_what_attention_they_have(name):
    sources = explain_untrained(support.small_model(name))["sources"]
    weighed = [source["kind"] for source in sources if source["total"][0] > 0]
    on_document = ["passage"] * registry.build_model({"name": name}, 1).reads_documents
    assert weighed == on_document + ["turn"] * (0 if name in ("itdd", "hred") else 2)


def test_pieces_join_into_words_and_bytes_into_characters():
    pieces = [b" ", b"caf", b"\xc3", b"\xa9", b" ", b"\xe7", b"\x8c", b"\xab", "好".encode()]
    words, owners = _words(pieces)
    assert words == [" café", " 猫", "好"]
    assert owners.sum(1).tolist() == [4, 4, 1]


def test_the_figure_draws_users_text_as_text(trained):
    found = dialogue_jax.load(trained("bctce")).explain(["$\\nonsense{$"], "Word: tiger.")
    figure = dialogue_jax.attention_figure(found)
    figure.savefig(io.BytesIO(), format="pdf")
    labels = {label.get_text() for axis in figure.axes for label in axis.get_xticklabels()}
    assert {"$\\nonsense{$", "copied"} <= labels


def test_chat_changes_its_document_explains_and_resets(trained, cli, tmp_path, monkeypatch):
    lines = []
    for word in ("tiger", "lemon"):
        (tmp_path / f"{word} notes.txt").write_text(f"Word: {word}.")
        lines += [f"/document '{tmp_path / word} notes.txt'", TURNS[0], TURNS[2], "/why", "/reset"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join([*lines, "/wyh"])))
    status, output, errors = cli("chat", f"--workdir={trained('bctce')}")
    assert [x for x in output.splitlines() if x.startswith("It")] == [
        "It is tiger.",
        "It is lemon.",
    ]
    assert output.count("turns back") == 4
    assert "): Word: lemon." in output
    assert status == 1
    assert errors.endswith("\ndialogue-jax: unknown command '/wyh'; did you mean '/why'?\n")
