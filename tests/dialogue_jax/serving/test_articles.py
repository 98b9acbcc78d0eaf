"""A server that answers from a library."""

import httpx
import pytest
import uvicorn
from fastapi.testclient import TestClient

from dialogue_jax.decoding.writer import Writer
from dialogue_jax.serving.card import examples
from dialogue_jax.serving.engine import Engine, Job
from input_pipeline.reading.conversation import Conversation
from tests.dialogue_jax.serving.conftest import ASKING, OFF_TOPIC

TIGER = [{"text": "Word: tiger.", "document": "tiger.md"}]


@pytest.fixture
def address(served, articles):
    return served("bctce", document=articles)


def message(client, messages):
    return client.chat.completions.create(model="bctce", messages=messages).choices[0].message


def test_a_reply_names_its_article_unless_the_request_brings_a_document(client):
    found = message(client, ASKING[1:])
    assert (found.content, found.sources) == ("It is tiger.", TIGER)
    assert client.responses.create(model="bctce", input=ASKING[1:]).sources == TIGER
    own = message(client, [{"role": "system", "content": "Word: lemon."}, *ASKING[1:]])
    assert (own.content, own.sources[0]["document"]) == ("It is lemon.", None)


def test_a_question_off_the_topic_is_declined_without_the_model(client, address, monkeypatch):
    monkeypatch.delattr(Writer, "live")
    messages = [{"role": "user", "content": OFF_TOPIC}]
    with client.chat.completions.stream(model="bctce", messages=messages) as stream:
        (choice,) = stream.get_final_completion().choices
    assert (choice.message.content, choice.finish_reason) == ("I could not find that.", "stop")
    assert (choice.message.declined, choice.message.sources) == (True, [])
    explanation = httpx.post(f"{address}/v1/explanations", json={"messages": messages}).json()
    assert (explanation["reply"], explanation["words"]) == ("I could not find that.", [])


def test_a_batch_may_hold_both_answered_and_declined_requests(responders, articles):
    asking = ["I like apple river stone cloud bread glass", "Fine.", "Which word?"]
    jobs = [Job(Conversation.of(turns)) for turns in ([OFF_TOPIC], asking)]
    declined, answered = Engine(responders("bctce", articles))(jobs)
    assert (declined.reply.declined, declined.tokens_written) == (True, 0)
    assert answered.reply.text == "It is tiger."


def test_the_examples_are_titles_with_questions_first(client):
    paragraph = "This first line runs on for far too long to be the title of anything."
    titles = ["Fees:", paragraph, "Is it open?", "Is it open?"]
    assert examples(titles) == ["Is it open?", "Tell me about “Fees”"]
    library = client.models.retrieve("bctce").library
    assert (library["articles"], len(library["examples"])) == (3, 3)
    for example in library["examples"]:
        assert message(client, [{"role": "user", "content": example}]).sources


def test_the_command_serves_a_file_in_the_encoding_named(trained, cli, tmp_path, monkeypatch):
    (file := tmp_path / "notes.txt").write_bytes("Café prices".encode("cp1252"))
    command = "serve", f"--workdir={trained('bctce')}", f"--document={file}", "--port=0"
    status, _, errors = cli(*command)
    assert status == 1
    assert "notes.txt, line 1: not utf-8 text" in errors
    apps = []
    monkeypatch.setattr(uvicorn.Server, "run", lambda server, _: apps.append(server.config.app))
    assert cli(*command, "--encoding=windows-1252")[0] == 0
    library = TestClient(*apps, "http://localhost").get("/v1/models/bctce").json()["library"]
    assert library == {
        "articles": 1,
        "file": "notes.txt",
        "examples": ["Tell me about “Café prices”"],
    }
