"""The commands and the Python API, on runs that were trained on a user's own file."""

import io
import json
import subprocess
import sys

import pytest

import dialogue_jax
from tests import support

ASKING = ["I like apple river stone cloud tiger piano", "Fine.", "Which word?"]


def write(path, text):
    path.write_text(text)
    return path


def test_a_moved_run_answers_from_its_document(trained):
    responder = dialogue_jax.load(trained("bctce"))
    for word in ("lemon", "horse"):
        assert responder.reply(ASKING, document=f"Word: {word}.") == f"It is {word}."


@pytest.mark.parametrize("model", ["bctce", "hat"])
def test_chat_holds_a_conversation(model, trained, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"{ASKING[0]}\n\n{ASKING[2]}\n"))
    document = write(tmp_path / "document.txt", "Word: glass.\n")
    status, out, _ = cli("chat", f"--workdir={trained(model)}", f"--document={document}")
    first, second = out.splitlines()
    assert (status, first, second[:5]) == (0, "Fine.", "It is")


@pytest.mark.parametrize("model", ["bctce", "hat"])
def test_generate_replies_to_every_conversation_in_order(model, trained, cli, tmp_path):
    records = [{"turns": ["Hello 你好 🙂"]}, {"turns": [""]}, {"turns": ["long " * 900] * 30}]
    records += [record | {"turns": record["turns"][:-1]} for record in support.conversations(10, 1)]
    path = write(tmp_path / "in.jsonl", "\n".join(map(json.dumps, records)))
    status, out, _ = cli(
        "generate", f"--workdir={trained(model)}", f"--input={path}", "--batch-size=4"
    )
    rows = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert [len(row["turns"]) for row in rows] == [len(record["turns"]) for record in records]
    assert all(row["reply"] for row in rows)
    assert all((row["reply"] == "Fine.") == (len(row["turns"]) == 1) for row in rows[3:])


def test_sampling_repeats_with_its_seed(trained):
    responder = dialogue_jax.load(trained("hat"))
    replies = [responder.reply(ASKING, temperature=3.0, seed=seed) for seed in (1, 1, 2)]
    assert replies[0] == replies[1] != replies[2]


def test_replying_never_loads_tensorflow_and_is_quiet(trained):
    script = "import sys; from dialogue_jax.cli.main import main; main()"
    script += "; assert 'tensorflow' not in sys.modules"
    command = [sys.executable, "-c", script, "generate", f"--workdir={trained('hat')}", "--input=-"]
    done = subprocess.run(
        command, input=json.dumps({"turns": ASKING[:1]}), text=True, capture_output=True
    )
    assert (done.returncode, done.stderr, json.loads(done.stdout)["reply"]) == (0, "", "Fine.")


def test_help_loads_no_numerical_library():
    script = "import sys, dialogue_jax.cli.main; assert not {'jax', 'numpy'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_data_shows_what_the_model_will_see(own_file, cli):
    arguments = ["data", "--config=hat:custom,tiny", f"--config.data.source={own_file}"]
    arguments += ["--config.data.turn_tokens=6", "--show=3"]
    report = json.loads(cli(*arguments, "--json")[1])
    turns = sum(len(record["turns"]) - 1 for record in support.conversations(300))
    assert sum(split["examples"] for split in report["splits"].values()) == turns
    assert "leaked_examples" in report["splits"]["test"]
    lengths = report["lengths"]["turn_tokens"]
    assert lengths["percentiles"]["50"] <= 6 < lengths["percentiles"]["90"]
    assert 10 < lengths["cut"] < 50
    assert sum(topic["share"] for topic in report["topics"]) == pytest.approx(100)
    assert report["samples"][2]["reply"][0] in cli(*arguments)[1]


def test_data_says_whose_turns_it_took_and_which_limits_it_chose(tmp_path, cli):
    lines = (f"Customer: Is {n} in?\nAgent: {'Yes, it is in. ' * 20}\n\n" for n in range(20))
    source = write(tmp_path / "chats.txt", "".join(lines))
    arguments = ["data", "--config=bctce:custom,tiny", f"--config.data.source={source}"]
    status, text, _ = cli(*arguments)
    assert status == 0 and "0% of the training examples have a document" in text
    assert "the turns of: agent (20). Only history: customer." in text
    replies = json.loads(cli(*arguments, "--json")[1])["lengths"]["reply_tokens"]
    assert replies["from_data"] and replies["limit"] == replies["percentiles"]["100"] > 50


def test_a_config_file_of_ones_own(tmp_path):
    source = "import dialogue_jax\ndef get_config(size='tiny'):\n"
    source += "    return dialogue_jax.get_config('hat:demo,' + size)"
    path = write(tmp_path / "mine.py", source)
    assert dialogue_jax.get_config(path, {"model.topics": "false"}).model.topics is False
    assert dialogue_jax.get_config(f"{path}:small").model.width == 256


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("trian", "invalid choice: 'trian'"),
        ("train --config=hat:demo --workdri={tmp}", "did you mean --workdir?"),
        ("train --config=hat:demo", "required: --workdir"),
        ("train --workdir={tmp}", "no run to resume; start one with --config"),
        ("score --predictions=a --predictions b --references=c", "--predictions is given twice"),
        ("reproduce hat --workdir={tmp} --rows hat --rows hred", "--rows is given twice"),
        (
            "data --config=hat:demo --config.train.steps=1 --config.train.steps 2",
            "--config.train.steps is given twice",
        ),
        ("chat --workdir={run} --seed=1 --config.decode.seed=2", "decode.seed is given twice"),
        ("data --config=hat", "MODEL:CORPUS"),
        ("data --config=bctec:demo", "did you mean 'bctce'?"),
        ("data --config=hat:daily_dialog", "did you mean 'dailydialog'?"),
        ("data --config=hat:demo,smal", "did you mean 'small'?"),
        ("data --config=hat:demo --config.train.epoch=2", "did you mean 'train.epochs'?"),
        ("data --config=hat:demo --config.train.epochs=two", "train.epochs must be int"),
        ("data --config=hat:demo --config.train.batch_size=0", "batch_size must be at least 1"),
        ("data --config=hat:demo --config.model.dropout=1", "model.dropout"),
        ("train --config=bctce:demo --config.model.heads=7 --workdir={tmp}/r", "model.heads"),
        ("data --config={tmp}/none.py", "none.py: no such file"),
        ("data --config=hat:custom", "--config.data.source=FILE"),
        ("data --config=hat:custom --config.data.source={tmp}/none", "none: no such file"),
        (
            "data --config=hat:custom --config.data.source={tmp}/broken.jsonl",
            "broken.jsonl, line 2",
        ),
        ("generate --workdir={tmp} --input={tmp}/broken.jsonl", "broken.jsonl, line 2"),
        ("evaluate --workdir={tmp}", "holds no run"),
        ("report {tmp}", "holds no run"),
        ("reproduce hta --workdir={tmp}", "did you mean 'hat'?"),
        ("reproduce hat --workdir={tmp} --rows hredd", "did you mean 'hred'?"),
        ("reproduce hat --workdir={tmp} --config.train.step=1", "did you mean 'train.steps'?"),
        ("chat --workdir={run} --document={tmp}/none", "none: no such file"),
        ("chat --workdir={run} --top-k=5", "need a temperature"),
        ("chat --workdir={run} --config.model.width=8", "fixed by training"),
    ],
)
def test_a_mistake_gets_one_clear_line(command, cause, cli, tmp_path, trained):
    write(tmp_path / "broken.jsonl", '{"turns": ["a", "b"]}\n{"turns": ["a", \n')
    status, out, error = cli(*command.format(tmp=tmp_path, run=trained("hat")).split())
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert cause in error


@pytest.mark.parametrize("turns", ["one string", [], [1, 2], ["\ud800"]], ids=ascii)
def test_the_api_refuses_what_is_not_a_list_of_turns(turns, trained):
    with pytest.raises(dialogue_jax.InputError, match="turn"):
        dialogue_jax.load(trained("hat")).reply(turns)
