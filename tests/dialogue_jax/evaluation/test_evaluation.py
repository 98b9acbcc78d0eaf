import json
import math
import shutil
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

import dialogue_jax
from dialogue_jax.evaluation import controls, floors
from dialogue_jax.evaluation.data import sample
from dialogue_jax.evaluation.perplexity import Perplexity
from dialogue_jax.evaluation.tables import format_evaluation
from dialogue_jax.hardware import backend
from dialogue_jax.metrics.scores import Reference
from dialogue_jax.metrics.tally import resample, summarise
from dialogue_jax.papers import find_published, find_row
from dialogue_jax.training.likelihood import Likelihood, uncut
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.settings import DataSettings
from tests import runs, support


def corpus_of(folder, **splits):
    for name, records in splits.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    return PreparedCorpus(DataSettings(source=str(folder)))


@pytest.fixture(scope="module")
def result(trained):
    return dialogue_jax.evaluate(trained("bctce"), controls=True, meteor=False)


def test_scoring_the_saved_replies_gives_the_reported_figures(result, cli):
    folder = Path(result["folder"])
    files = [f"--{name}={folder / name}.jsonl" for name in ("predictions", "references")]
    again = json.loads(cli("score", *files, "--json", "--no-meteor")[1])
    for metric, interval in again["intervals"].items():
        assert again[metric] == pytest.approx(result["all"][metric])
        assert interval == pytest.approx(result["all"]["intervals"][metric])
    assert {"bleu4", "doc_bleu", "distinct2"} < again.keys()
    assert json.loads((folder / "scores.json").read_text())["decoding"]["beam_size"] == 1


def test_the_model_beats_the_floors_and_needs_its_document(result):
    assert result["all"]["perplexity"] < result["floors"]["unigram"]["all"]["perplexity"] / 2
    assert result["all"]["bleu2"] > result["floors"]["echo"]["all"]["bleu2"]
    assert result["controls"]["documents_swapped"]["all"]["intervals"]["rise"][0] > 0
    assert "topics_swapped" not in result["controls"]


def test_the_verdict_and_a_few_replies_fit_one_screen(result):
    verdict = " ".join(result["verdict"])
    assert "The model beats quoting a sentence of the document on BLEU-4, chrF and F1." in verdict
    assert "The model beats guessing each piece by its frequency on perplexity." in verdict
    assert "The model uses its document" in verdict and "No reply is cut" in verdict
    lines = format_evaluation(result).splitlines()
    assert lines[0] == result["verdict"][0]
    assert sum(len(line) // 101 + 1 for line in lines) <= 40
    assert any(line.endswith(result["shown"]["worst"][0]["reference"]) for line in lines)


def test_the_verdict_tells_of_cut_replies_and_of_a_document_that_is_not_used(
    trained, monkeypatch, tmp_path
):
    monkeypatch.setattr(controls, "swap_documents", lambda examples: examples)
    run = shutil.copytree(trained("bctce"), tmp_path / "run")
    cut = dialogue_jax.evaluate(run, meteor=False, overrides={"decode.max_length": 1})
    assert "The length limit cuts 100.0% of the replies." in cut["verdict"]
    assert any(line.startswith("There is no sign that the model uses") for line in cut["verdict"])


def test_the_table_marks_what_cannot_be_compared(result):
    published = find_published({"name": "hat"}, "dailydialog")
    assert "27.32*" in format_evaluation(result | {"published": published._asdict()})
    table = format_evaluation(result | {"published": published._asdict()}, full=True)
    assert "27.32*" in table and "a string of stop words" in table
    assert "24.96" in table and "24.96*" not in table


@pytest.mark.parametrize(
    ("config", "bleu1"),
    [
        ("bctce:cmu_dog", 9.98),
        ("bctce:cmu_dog,small,copy", 9.53),
        ("hat:personachat,no_attention,no_topic", 18.03),
        ("bctce:cmu_dog,copy,no_history", None),
        ("hred:cmu_dog", None),
    ],
)
def test_a_run_is_set_beside_its_own_published_row(config, bleu1):
    config = dialogue_jax.get_config(config)
    published = find_published(config.model.to_dict(), config.data.corpus)
    assert (published and published.scores["bleu1"]) == bleu1


def test_signatures_tell_settings_apart(result, trained, cli):
    arguments = [f"--workdir={trained('bctce')}", "--json", "--no-meteor", "--beam-size=2"]
    beam = json.loads(cli("evaluate", *arguments)[1])
    assert "decoding:beam,beam_size=2" in beam["all"]["signature"]
    as_trained = dialogue_jax.load(trained("bctce")).settings.data.reply_tokens + 1
    assert f"decoding:greedy,max_length={as_trained}|" in result["all"]["signature"]
    assert beam["folder"] != result["folder"]


def test_13_examples_give_13_replies_and_one_perplexity_at_any_batch_size(trained):
    responder = dialogue_jax.load(trained("hat"), overrides={"precision": "float32"})
    examples = uncut(
        PreparedCorpus(responder.settings.data).examples("train", responder.preprocessor)
    )[:13]
    losses = [Likelihood(responder.model).losses(responder.weights, examples, n) for n in (5, 32)]
    np.testing.assert_allclose(*losses, atol=1e-4)
    replies = [responder.answer(examples, batch_size=size) for size in (5, 32)]
    assert len(replies[0]) == len(losses[0]) == 13
    assert replies[0] == replies[1]


def test_a_plain_evaluation_keeps_the_saved_controls(result, trained):
    plain = dialogue_jax.evaluate(trained("bctce"), meteor=False)
    saved = json.loads(Path(plain["folder"], "scores.json").read_text())
    assert plain["folder"] == result["folder"]
    assert saved["controls"] == json.loads(json.dumps(result["controls"])) != {}


def test_an_evaluation_is_known_by_the_dtype_of_its_weights(result, trained, monkeypatch):
    def scored(precision):
        options = {"meteor": False, "overrides": {"precision": precision}, "reuse": True}
        return dialogue_jax.evaluate(trained("bctce"), **options)

    assert scored(result["precision"])["folder"] == result["folder"]
    monkeypatch.setattr(backend, "reply_dtype", backend.compute_dtype)  # as on an accelerator
    other = scored("bfloat16" if result["precision"] == "float32" else "float32")
    assert other["folder"] != result["folder"]
    assert {other["precision"], result["precision"]} == {"float32", "bfloat16"}


def test_a_limit_takes_whole_conversations_from_all_over_the_split():
    examples = support.examples_of([([[4]] * 4, []), ([[4]], [])] * 100)
    split, conversations = examples.split, examples.conversation
    rows = sample(split, 31)
    assert sorted(np.unique(conversations[rows], return_counts=True)[1]) == [1] + [3] * 10
    assert np.ptp(conversations[rows]) > 100
    assert set(rows) < set(sample(split, 60))
    assert sample(split, None).tolist() == list(range(300))


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def examples_in(records):
    return sum(len(record["turns"]) - 1 for record in records)


def training_records(run):
    split = PreparedCorpus(dialogue_jax.load(run).settings.data).split("train")
    return [{"turns": turns} for turns in split.transcripts()]


UNSEEN = [{"turns": [f"what is number {n} in line", f"number {n} comes next"]} for n in range(4)]


def scored_on(run, source, **options):
    return dialogue_jax.evaluate(run, meteor=False, overrides={"data.source": source}, **options)


def test_another_file_is_all_test_data_and_leaks_from_the_runs_own(trained, tmp_path):
    seen = training_records(trained("bctce"))[:5]
    source = write(tmp_path / "other.jsonl", seen + UNSEEN)
    scores = scored_on(trained("bctce"), source)
    assert scores["all"]["examples"] == examples_in(seen + UNSEEN)
    assert scores["clean"]["examples"] == examples_in(UNSEEN)

    (tmp_path / "folder").mkdir()
    write(tmp_path / "folder/train.jsonl", UNSEEN)
    shutil.copy(source, tmp_path / "folder/test.jsonl")
    limited = scored_on(trained("bctce"), tmp_path / "folder", limit=1000)
    assert limited["clean"]["examples"] == examples_in(UNSEEN)
    assert limited["floors"]["retrieval"]["clean"]["f1"] == 0  # it has only the run's replies


def test_the_runs_own_file_keeps_its_split_when_moved(result, trained, own_file, tmp_path):
    moved = scored_on(trained("bctce"), shutil.copy(own_file, tmp_path), reuse=True)
    assert moved["folder"] == result["folder"]


def test_leakage_counts_the_runs_that_one_started_from(trained, cli, tmp_path):
    dialogue_jax.export(trained("bctce"), tmp_path / "parent")
    (tmp_path / "data").mkdir()
    seen = training_records(trained("bctce"))[:5]
    write(tmp_path / "data/train.jsonl", [UNSEEN[0] | {"document": "Word: tiger."}] * 16)
    write(tmp_path / "data/test.jsonl", [*seen, UNSEEN[0], {"turns": ["a b c d", "e f g h"]}])
    changes = {"init_from": tmp_path / "parent", "data.source": tmp_path / "data"}
    changes |= {"train.steps": 1, "train.batch_size": 16}
    assert cli(*runs.training(tmp_path / "run", changes, "bctce:custom,tiny,copy"))[0] == 0
    shutil.rmtree(tmp_path / "parent")
    assert dialogue_jax.evaluate(tmp_path / "run", meteor=False)["clean"]["examples"] == 1

    elsewhere = {"data.dir": tmp_path / "empty cache"}
    unknown = dialogue_jax.evaluate(tmp_path / "run", meteor=False, overrides=elsewhere)
    assert unknown["clean"]["examples"] == 0
    assert "there is no clean subset" in format_evaluation(unknown)


def test_an_absent_split_is_an_error(trained, own_file, tmp_path):
    shutil.copy(own_file, tmp_path / "train.jsonl")
    with pytest.raises(dialogue_jax.InputError, match="has no test split, only train"):
        dialogue_jax.evaluate(trained("hat"), overrides={"data.source": tmp_path})


def test_perplexity_counts_the_words_of_the_text_that_was_scored(tmp_path):
    corpus = corpus_of(tmp_path, train=[{"turns": ["a", "a a, a", "a " * 600]}] * 30)
    preprocessor = corpus.preprocessor(None)
    examples = uncut(corpus.examples("train", preprocessor))[:2]
    tally = Perplexity(examples, preprocessor.tokenizer).of(np.array([10.0, 20.0]))
    scored = len(preprocessor.tokenizer.decode(examples.tokens[examples.reply[1]][:512]).split())
    assert scored < 600
    assert summarise(resample([tally], np.arange(2)))["perplexity"] == pytest.approx(
        math.exp(30 / (5 + scored))
    )


def test_retrieval_keeps_to_the_document_where_it_can(tmp_path):
    train = [
        {"turns": ["who directed it", "spielberg"], "document": "jaws"},
        {"turns": ["who directed it then", "scott"], "document": "alien"},
        {"turns": ["how long is it", "two hours"], "document": "alien"},
    ]
    test = [
        {"turns": ["who directed it", "?"], "document": "alien"},
        {"turns": ["how long", "?"], "document": "unseen"},
    ]
    assert floors.retrieval(corpus_of(tmp_path, train=train, test=test), "test") == [
        "scott",
        "two hours",
    ]


def test_each_control_spoils_one_thing():
    examples = support.random_examples(12)
    assert (controls.swap_documents(examples).document != examples.document).all()
    assert (controls.swap_topics(examples).topic != examples.topic).all()
    shuffled, dropped = (
        controls.shuffle_history(examples).history,
        controls.drop_history(examples).history,
    )
    assert (shuffled != examples.history).any()
    np.testing.assert_array_equal(np.sort(shuffled), np.sort(examples.history))
    np.testing.assert_array_equal(shuffled < 0, examples.history < 0)
    np.testing.assert_array_equal(dropped[dropped >= 0], examples.history[:, 0])


def test_controls_leave_a_prompt_in_its_form(tmp_path):
    talk = ["one", "two", "three", "four"]
    records = [{"turns": talk, "document": f"It is {word}. That is all."} for word in support.WORDS]
    corpus_of(tmp_path, train=records)
    corpus = PreparedCorpus(DataSettings(source=str(tmp_path), form="prompt", history_turns=3))
    preprocessor = corpus.preprocessor(None)
    examples = corpus.examples("train", preprocessor)[2::3]

    def read(examples, channel):
        rows = (support.sequences(examples, row, channel) for row in range(len(examples)))
        return [preprocessor.tokenizer.decode(sequence) for (sequence,) in rows]

    assert set(read(controls.drop_history(examples), "dialogue")) == {"Answer the question: three"}
    forms = {
        "User: {} Agent: {} Answer the question: {}".format(*x) for x in permutations(talk[:3])
    }
    assert {"User: one Agent: two Answer the question: three"} == set(read(examples, "dialogue"))
    shuffled = set(read(controls.shuffle_history(examples), "dialogue"))
    assert len(shuffled) > 1 and shuffled <= forms
    own, swapped = read(examples, "document"), read(controls.swap_documents(examples), "document")
    assert set(swapped) <= set(own) and all(map(str.__ne__, own, swapped))
    assert all(document.startswith("[1] It is") for document in swapped)


def test_a_document_that_is_pinned_among_the_turns_is_swapped_too():
    examples = support.random_examples(12, document_as_turn=True)
    swapped = controls.swap_documents(examples)
    assert (swapped.history == swapped.document[:, None]).any(1).all()
    assert not (swapped.history == examples.document[:, None]).any()


def test_the_quote_is_the_sentence_nearest_the_latest_turns():
    document = "Hours\nWe open at nine. Parking is free! 费用是五元。谢谢"
    asked = [["parking?", "When do you open?"], ["费用"], ["hm"]]
    references = [Reference("", 0, document, turns) for turns in asked]
    references += [Reference("", 0, text, ["echo"]) for text in ("", "?!")]
    assert floors.quote(references) == ["We open at nine.", "费用是五元。", "Hours", "echo", "?!"]


@pytest.mark.parametrize(
    ("config", "row", "adds"),
    [
        ("hat:demo,tuned", "hat", False),
        ("hat:demo,tuned,copy", "hat", True),
        ("bctce:demo,tuned,copy", "bctce,copy", False),
    ],
)
def test_only_a_part_that_no_paper_has_adds_to_a_row(config, row, adds):
    model = dialogue_jax.get_config(config).model.to_dict()
    assert find_row(model)[0].adds_to(row, model) == adds
