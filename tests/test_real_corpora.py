"""Known figures of the public corpora. These run when DIALOGUE_JAX_CORPORA names their folder."""

import gzip
import hashlib
import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from dialogue_jax.evaluation import floors
from dialogue_jax.evaluation.data import references_of
from dialogue_jax.metrics import meteor
from dialogue_jax.metrics.replies import read_replies
from dialogue_jax.metrics.scores import Reference, score, score_each
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.settings import DataSettings

FILES = {
    "cmu_dog": "cmu_dog.tar.gz",
    "dailydialog": "ijcnlp_dailydialog.zip",
    "empathetic_dialogues": "empatheticdialogues.tar.gz",
    "personachat": "personachat.tgz",
}


@pytest.fixture
def prepared(corpora):
    return lambda name: PreparedCorpus(DataSettings(name, str(corpora / FILES[name])))


def bleu(scores):
    return [scores[f"bleu{n}"] for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("name", "conversations", "examples"),
    [
        ("cmu_dog", [3373, 184, 556], [72_922, 3626, 11_577]),
        ("dailydialog", [11_118, 1000, 1000], [76_052, 7069, 6740]),
        ("empathetic_dialogues", [19_532, 2769, 2546], [64_633, 9305, 8423]),
        ("personachat", [1000, 968], [14_602, 14_056]),
    ],
)
def test_counts(name, conversations, examples, prepared):
    splits = prepared(name).splits.values()
    assert [len(split.conversations) for split in splits] == conversations
    assert [len(split.reply_turns) for split in splits] == examples


def test_leakage_of_dailydialog(prepared):
    corpus = prepared("dailydialog")
    turns = corpus.split("test").conversations.lengths[corpus.leaked("test")]
    assert (len(turns), (turns - 1).sum()) == (287, 1988)


@pytest.mark.parametrize(
    ("name", "only_clean", "echo", "retrieval"),
    [
        ("cmu_dog", False, [14.57, 5.41, 2.49, 1.33], [11.70, 3.77, 1.60, 0.83]),
        ("dailydialog", True, [16.93, 6.17, 2.98, 1.57], [16.88, 7.58, 4.91, 3.64]),
        ("empathetic_dialogues", False, [13.97, 4.37, 1.74, 0.80], [12.18, 3.56, 1.33, 0.58]),
    ],
)
def test_floors(name, only_clean, echo, retrieval, prepared):
    corpus = prepared(name)
    split = corpus.split("test")
    references = references_of(split, np.arange(len(split.reply_turns)))
    leaked = corpus.leaked("test") & only_clean
    rows = [row for row, reference in enumerate(references) if not leaked[reference.conversation]]

    def scored(replies):
        return bleu(
            score([replies[r] for r in rows], [references[r].reply for r in rows], meteor=False)
        )

    assert scored(floors.echo(split)) == pytest.approx(echo, abs=0.005)
    # Retrieval varies a little with how ties are broken.
    assert scored(floors.retrieval(corpus, "test")) == pytest.approx(retrieval, abs=0.5)


def test_known_scores_of_a_published_system(corpora):
    files = [
        read_replies(corpora / "metrics" / f"{name}.txt") for name in ("predictions", "references")
    ]
    scores = score([row.reply for row in files[0]], files[1])
    expected = {
        "rouge2": 4.24,
        "rougeL": 16.56,
        "distinct1": 0.25,
        "distinct2": 0.87,
        "length": 12.74,
    }
    expected |= {} if meteor.missing() else {"meteor": 8.54}
    assert bleu(scores) == pytest.approx([21.02, 9.48, 5.06, 3.16], abs=0.005)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=0.005)


def test_support_separates_the_replies_that_people_labelled(corpora):
    """The metric's words were chosen on the documents whose hash is even."""
    with gzip.open(corpora / "faithfulness.jsonl.gz") as file:
        records = list(map(json.loads, file))
    held_out = [x for x in records if hashlib.sha256(x["document"].encode()).digest()[0] % 2]
    references = [Reference("", document=x["document"]) for x in held_out]
    rows = score_each([x["reply"] for x in held_out], references, meteor=False)
    labels = [x["supported"] for x in held_out]
    assert roc_auc_score(labels, [row["support"] or 0 for row in rows]) >= 0.86
