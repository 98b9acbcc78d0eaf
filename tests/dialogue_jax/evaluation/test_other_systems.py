"""Another system's requests and replies, its verdict, and its place beside our runs."""

import csv
import json
import shutil

import pytest

import dialogue_jax
from dialogue_jax import InputError
from dialogue_jax.evaluation.tables import format_evaluation
from tests import runs


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def chat(number, document):
    said = {"system": f"Welcome. Form {document} costs {document + 5} dollars a year."}
    said |= {"user": f"Case {number}: what does the form cost?"}
    said |= {"assistant": f"Form {document} costs {document + 5} dollars, number {number}."}
    return {"messages": [{"role": role, "content": text} for role, text in said.items()]}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """Of its 30 test conversations, 10 are about a document that training has."""
    folder = tmp_path_factory.mktemp("corpus")
    taught = [{"turns": ["Hello", "Hi"], "document": x["messages"][0]["content"]} for x in TEST]
    write(folder / "train.jsonl", taught[:10])
    write(folder / "test.jsonl", TEST)
    return dialogue_jax.get_config("bctce:custom", {"data.source": folder})


TEST = [chat(number, 100 + number) for number in range(30)]
TRUE = [x["messages"][-1]["content"] for x in TEST]


@pytest.fixture
def requests(config, tmp_path):
    assert dialogue_jax.export_requests(config, tmp_path / "requests.jsonl") == 30
    return runs.records((tmp_path / "requests.jsonl").read_text())


@pytest.fixture
def scored(config, tmp_path):
    def scored(records, **options):
        replies = write(tmp_path / "replies.jsonl", records)
        workdir = tmp_path / "peer"
        return dialogue_jax.evaluate_replies(config, replies, workdir, meteor=False, **options)

    return scored


def test_requests_are_the_messages_before_each_reply(requests, config, tmp_path):
    assert [x["messages"] for x in requests] == [x["messages"][:-1] for x in TEST]
    with pytest.raises(InputError, match="exists, with other content"):
        dialogue_jax.export_requests(config, tmp_path / "requests.jsonl", limit=3)


def test_unnamed_speakers_take_turns(tmp_path):
    write(tmp_path / "test.jsonl", [{"turns": ["a", "b", "c", "d"]}])
    output = tmp_path / "out/requests.jsonl"
    dialogue_jax.export_requests("bctce:custom", output, overrides={"data.source": tmp_path})
    roles = [[m["role"][0] for m in x["messages"]] for x in runs.records(output.read_text())]
    assert roles == [["u"], ["a", "u"], ["u", "a", "u"]]


def test_replies_line_up_by_id_or_by_place(requests, scored, config, tmp_path):
    answers = [{"id": x["id"], "reply": reply} for x, reply in zip(requests, TRUE, strict=True)]
    for records in (TRUE, answers[::-1]):
        assert scored(records)["all"]["f1"] == scored(records, limit=7)["all"]["f1"] == 100
    dialogue_jax.export_requests(config, tmp_path / "few.jsonl", limit=7)
    ids = [x["id"] for x in runs.records((tmp_path / "few.jsonl").read_text())]
    few = [x for x in answers if x["id"] in ids]
    for records in (few, [x["reply"] for x in few]):
        assert scored(records, limit=7)["all"]["f1"] == 100


def test_replies_that_do_not_line_up_are_refused(requests, scored, tmp_path):
    answers = [{"id": x["id"], "reply": "Yes"} for x in requests]
    turns = [{"turns": [x["messages"][-1]["content"]], "reply": "Yes"} for x in requests]
    messages = [{"messages": x["messages"], "reply": "Yes"} for x in requests]
    for records, cause in [
        (TRUE[1:], "has 29 replies for 30 examples"),
        (answers[1:], "no reply for 1 of 30"),
        (answers + answers[:1], "line 31: this request has been answered already"),
        ([*answers[:29], {"id": "29-0", "reply": "Yes"}], 'line 30: its "id" is not that of a'),
        ([*answers[:29], "Yes"], 'line 30: its "id" is not that of a'),
        (turns[::-1], "line 1: it follows another turn"),
        (messages[::-1], "line 1: it follows another turn"),
        (requests, 'line 1: expected a string, or an object with a "reply"'),
        (["\ud83d"] * 30, "line 1: the reply holds what is not text"),
    ]:
        with pytest.raises(InputError, match=cause):
            scored(records)
    assert not (tmp_path / "peer").exists()
    assert scored(turns)["all"]["examples"] == scored(messages)["all"]["examples"] == 30


def test_an_option_that_would_do_nothing_is_refused(cli):
    theirs = ["evaluate", "--workdir=peer", "--config=bctce:demo", "--replies=replies.txt"]
    for option in ("--beam-size=2", "--controls", "--checkpoint=latest"):
        assert "--replies takes no" in cli(*theirs, option)[2]
    assert "go together" in cli(*theirs[:3])[2]
    assert "--config.data.encoding" in cli(*theirs[:2], "--encoding=gbk")[2]
    for option in ("--limit=2", "--split=valid"):
        assert "go with --export" in cli("data", "--config=bctce:demo", option)[2]


def test_the_verdict_on_a_good_system_and_on_a_bad_one(scored):
    good = scored([{"reply": reply, "cut": False} for reply in TRUE])
    assert [line.split(":")[0] for line in good["verdict"]] == [
        "The model beats echoing the last turn on BLEU-4, chrF and F1.",
        "The model beats reusing the nearest training reply on BLEU-4, chrF and F1.",
        "The model beats quoting a sentence of the document on BLEU-4, chrF and F1.",
        "Whether the model uses its document was not tested.",
        "No reply is cut by the length limit.",
        "The replies are not clearly more repetitive than the true ones.",
        "The replies are not clearly less supported than the true ones",
    ]
    bad = scored(["\x1b[2J Tigers eat free cake, tigers eat free cake."] * 30)
    verdict = " ".join(bad["verdict"])
    assert "Quoting a sentence of the document does better than the model on BLEU-4" in verdict
    assert "100% repeat a phrase (0% of the true ones) and 100% are the same as another" in verdict
    assert "The replies are less supported" in verdict and "cut" not in verdict
    assert "\x1b" not in format_evaluation(bad)
    assert scored(TRUE, limit=5)["verdict"][0].startswith("There is no verdict")


def test_scores_are_split_by_seen_and_unseen_documents_and_the_worst_are_shown(scored):
    result = scored(TRUE[:10] + [reply[:4] for reply in TRUE[10:-1]] + ["zzz"])
    seen, unseen = result["seen_documents"], result["unseen_documents"]
    assert (seen["examples"], seen["f1"], unseen["examples"]) == (10, 100, 20)
    assert unseen["f1"] < 30 and "20 on unseen documents" in format_evaluation(result)
    assert (result["shown"]["worst"][0]["reply"], result["shown"]["worst"][0]["reference"]) == (
        "zzz",
        TRUE[-1],
    )


def test_another_system_stands_in_a_report_and_before_raters(trained, own_file, cli, tmp_path):
    ours, peer = shutil.copytree(trained("bctce"), tmp_path / "ours"), tmp_path / "peer"
    shutil.rmtree(ours / "evaluations", ignore_errors=True)
    corpus = ["--config=hat:custom", f"--config.data.source={own_file}"]
    assert cli("data", *corpus, f"--export={tmp_path / 'requests.jsonl'}")[0] == 0
    requests = runs.records((tmp_path / "requests.jsonl").read_text())
    replies = write(tmp_path / "r.jsonl", ({"id": x["id"], "reply": "<b>No"} for x in requests))
    scoring = ["evaluate", *corpus, f"--replies={replies}", "--no-meteor"]
    assert "holds a run" in cli(*scoring, f"--workdir={ours}")[2]
    assert cli(*scoring, f"--workdir={peer}")[0] == 0
    assert "holds evaluations but no run" in cli(*runs.training(peer, {"data.source": own_file}))[2]
    assert cli("report", peer, f"--output={tmp_path / 'report'}")[0] == 0

    result = dialogue_jax.evaluate(ours, meteor=False)
    page = dialogue_jax.report([peer, ours], tmp_path / "report", baseline=str(peer)).read_text()
    assert page.count("<dt>peer</dt><dd>&lt;b&gt;No</dd>") == len(requests)
    rows = csv.DictReader((tmp_path / "report/scores.csv").read_text().splitlines())
    row = next(x for x in rows if (x["kind"], x["metric"]) == ("ours", "f1"))
    assert float(row["difference"]) == pytest.approx(result["all"]["f1"]) and float(row["p"]) < 0.05

    assert cli(*scoring, f"--workdir={peer}", "--limit=4")[0] == 0
    warning = cli("report", ours, peer, f"--output={tmp_path / 'report'}")[2]
    assert "stand apart: their signature differs from a run's in references" in warning
    assert cli("judge", "export", ours, peer, "--paper=hat", f"--output={tmp_path}")[0] == 0
    writers = list(json.loads((tmp_path / "key.json").read_text())["items"].values())
    assert writers == [str(ours), str(peer)] * 4
