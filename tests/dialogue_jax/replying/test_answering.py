"""Replies from a folder of articles, by each way in."""

import io
import json
import shutil

import pytest

import dialogue_jax

ASKING = ["I like apple river stone", "Fine.", "Which word?"]
OFF_TOPIC = "Who won the World Cup?"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "articles").mkdir()
    (tmp_path / "articles/tiger.md").write_text("Word: **tiger**.")
    (tmp_path / "articles/refunds.txt").write_text("Refunds \x1b[2J take a week.")
    return tmp_path / "articles"


def test_generate_cites_declines_and_prefers_a_requests_own_document(trained, cli, folder):
    records = [
        {"turns": ASKING},
        {"turns": [OFF_TOPIC]},
        {"turns": ASKING, "document": "Word: lemon."},
    ]
    (file := folder.parent / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    options = f"--workdir={trained('bctce')}", f"--document={folder}", "--not-found=No idea, Sam."
    status, output, _ = cli("generate", f"--input={file}", *options)
    found, declined, own = map(json.loads, output.splitlines())
    assert (status, found["reply"], own["reply"]) == (0, "It is tiger.", "It is lemon.")
    assert found["sources"] == [{"text": "Word: tiger.", "document": "tiger.md"}]
    assert own["sources"] == [{"text": "Word: lemon.", "document": None}]
    assert declined == declined | {"reply": "No idea, Sam.", "declined": True, "sources": []}
    assert declined["unsupported"] == []


def test_chat_shows_sources_as_plain_text(trained, cli, folder, monkeypatch):
    lines = [*ASKING[::2], OFF_TOPIC, "/why", "How long do refunds take?", "/sources"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
    status, output, errors = cli("chat", f"--workdir={trained('bctce')}", f"--document={folder}")
    _, found, declined, why, _, sources = output.splitlines()
    assert (status, found, declined) == (0, "It is tiger.", "I could not find that.")
    assert (why, sources) == ("No passage was read.", "[refunds.txt] Refunds [2J take a week.")
    assert "  [tiger.md] Word: tiger.\n" in errors
    assert "\x1b" not in errors


def test_python_takes_a_path_but_never_reads_a_string_as_one(trained, folder):
    model = dialogue_jax.load(trained("bctce"))
    assert model.reply(ASKING, folder) == model.reply(ASKING, folder / "tiger.md") == "It is tiger."
    assert model.respond(ASKING, str(folder)).sources[0].document is None
    assert not model.respond([OFF_TOPIC], folder / "tiger.md").declined
    assert dialogue_jax.load(trained("bctce"), document=folder).respond([OFF_TOPIC]).declined


def test_a_run_answers_from_its_own_library_while_that_is_there(trained, folder, tmp_path, caplog):
    run = shutil.copytree(trained("bctce"), tmp_path / "run")
    saved = json.loads((run / "config.json").read_text())
    saved["config"]["data"]["library"] = str(folder)
    (run / "config.json").write_text(json.dumps(saved))
    assert dialogue_jax.load(run).reply(ASKING) == "It is tiger."
    assert dialogue_jax.load(run, overrides={"data.library": ""}).library is None
    shutil.rmtree(folder)
    assert dialogue_jax.load(run).library is None
    assert "name one with --document" in caplog.text
