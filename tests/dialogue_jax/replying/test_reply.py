"""What a reply says of itself: its sources, what they do not support, and whether it was cut."""

import dataclasses
import json

import numpy as np
import pytest

import dialogue_jax
from dialogue_jax import Reply
from input_pipeline.passages.request import Grounded, Passage, Request
from input_pipeline.preparation.preprocessor import Preprocessor
from input_pipeline.reading.conversation import Conversation
from input_pipeline.settings import DataSettings
from input_pipeline.tokens.split import Split
from input_pipeline.tokens.tokenizer import train_tokenizer

ASKING = ["I like apple river stone cloud tiger piano", "Fine.", "Which word?"]
FILLER = "Nothing of note is said here. " * 40
DOCUMENT = f"İİİ {FILLER}\nThe  Ferry to Åland\u00a0leaves at 9:15 🙂.\n{FILLER}".strip()


def request_for(turns, document, **limits):
    tokenizer = train_tokenizer(Split.of([Conversation.of([FILLER, FILLER.lower()])]), 300)
    conversation = Conversation.of(turns, document)
    example = Preprocessor(DataSettings(**limits), tokenizer, None).requests([conversation])
    return Request(Grounded(conversation, "ferries.txt"), example), tokenizer


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("form", ["plain", "prompt"])
def test_the_best_source_is_first_and_in_the_documents_own_characters(form, lower):
    request, tokenizer = request_for(
        ["ferry?"], DOCUMENT, form=form, lower=lower, document_tokens=256
    )
    best, *others = request.passages(tokenizer)
    assert best.text.startswith("The  Ferry to Åland\u00a0leaves at 9:15 🙂.")
    assert best.document == "ferries.txt"
    assert others and all(other.text.strip("…") in DOCUMENT for other in others)


def test_the_passage_that_a_reply_quotes_comes_before_the_one_that_matches_the_question():
    document = "Claim the warranty by post. Frames last ten years."
    request, tokenizer = request_for(["What warranty?"], document, form="prompt")
    for reply, best in ("Hello", "Claim"), ("They last ten years.", "Frames"):
        assert request.passages(tokenizer, reply)[0].text.startswith(best)


def test_a_source_that_stops_inside_a_word_says_so():
    request, tokenizer = request_for(["hi"], "x" * 90, document_tokens=11)
    assert request.passages(tokenizer) == (Passage("x" * 10 + "…", "ferries.txt"),)


def test_a_document_that_is_pinned_as_a_turn_is_cited_as_far_as_it_is_read():
    request, tokenizer = request_for(["hi"], "x" * 90, document_as_turn=True, turn_tokens=6)
    assert request.passages(tokenizer)[0].text == "xxxxx…"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It costs $1000 in ALBANY, Maria.", []),
        ("It costs $100 in Boston. Boston is near.", ["100", "Boston"]),
        ("Yes. Sure, I think so: Take form MV-82.", ["MV", "82"]),
        ("It opens at 9 or 9:30, in Albany's hall.", ["9:30"]),
        ("费用是1000元，不是25元", ["25"]),
    ],
)
def test_names_and_numbers_from_nowhere_are_unsupported(text, expected):
    source = Passage("The fee in Albany is $1,000.00, from 9:00.", None)
    assert Reply(text, ("I am maria",), (source,)).unsupported == expected


def test_a_reply_carries_its_sources_and_says_when_it_was_cut(trained, cli, tmp_path):
    responder = dialogue_jax.load(trained("bctce"))
    whole = responder.respond(ASKING, "Word: lemon.")
    sources = [{"text": "Word: lemon.", "document": None}]
    flags = {"cut": False, "declined": False, "unsupported": []}
    assert whole.row() == {"reply": "It is lemon.", "sources": sources} | flags
    (request,) = responder.prepare([{"turns": ASKING, "document": "Word: lemon."}])
    start = responder.preprocessor.tokenizer.encode(["It is"])[0][:-1]
    assert responder.finish(request, np.array(start)) == dataclasses.replace(
        whole, text="It is", cut=True
    )

    (path := tmp_path / "in.jsonl").write_text(json.dumps({"turns": ASKING}))
    arguments = f"--workdir={trained('bctce')}", f"--input={path}", "--max-length=1"
    row = json.loads(cli("generate", *arguments)[1])
    assert (row["turns"], row["cut"], row["sources"]) == (ASKING, True, [])
