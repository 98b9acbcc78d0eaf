import gzip
import itertools
import json
import shutil

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from dialogue_jax import InputError
from dialogue_jax.metrics import matching, meteor
from dialogue_jax.metrics.agreement import fleiss_kappa
from dialogue_jax.metrics.scores import Reference, score, score_each
from dialogue_jax.metrics.vectors import read_vectors
from dialogue_jax.metrics.words import alphanumeric_words_of, spaced, words_of

WORDS = ["a", "b", "C", "d", "e,", "a's", "b’d", "a-b", "a_b", "1.5", "&amp;", "?"]
sentences = st.lists(st.sampled_from(WORDS), max_size=14).map(" ".join)
pairs = st.lists(st.tuples(sentences, sentences), min_size=1, max_size=6)
VECTORS = {"up": [0, 1], "down": [0, -2], "right": [1, 0]}
needs_meteor = pytest.mark.skipif(bool(meteor.missing()), reason="METEOR is not installed")


def scores(predictions, references, **options):
    return score(predictions, references, meteor=False, **options)


@given(pairs)
def test_bleu_and_rouge_match_other_libraries(pairs):
    replies, references = zip(*pairs, strict=True)
    ours = scores(replies, references)
    for n in (1, 2, 3, 4):
        bleu = sacrebleu.BLEU(lowercase=True, smooth_method="none", max_ngram_order=n)
        assert ours[f"bleu{n}"] == pytest.approx(bleu.corpus_score(replies, [references]).score)
    theirs = list(map(RougeScorer(["rouge2", "rougeL"]).score, references, replies))
    expected = np.mean(
        [(r["rouge2"].fmeasure, r["rouge2"].recall, r["rougeL"].fmeasure) for r in theirs], 0
    )
    assert [ours["rouge2"], ours["rouge2_recall"], ours["rougeL"]] == pytest.approx(100 * expected)


@given(
    st.lists(st.tuples(sentences, st.lists(sentences, min_size=1, max_size=5)), min_size=1),
    st.sampled_from([1, 60, 100_000]),
)
def test_several_references_score_as_in_other_libraries(monkeypatch, examples, at_once):
    monkeypatch.setattr(matching, "_CHARACTERS_AT_ONCE", at_once)
    replies, references = zip(*examples, strict=True)
    ours, streams = scores(replies, references), list(itertools.zip_longest(*references))
    others = {"chrf": sacrebleu.CHRF(lowercase=True)} | {
        f"bleu{n}": sacrebleu.BLEU(lowercase=True, smooth_method="none", max_ngram_order=n)
        for n in (1, 2, 3, 4)
    }
    for metric, theirs in others.items():
        assert ours[metric] == pytest.approx(theirs.corpus_score(replies, streams).score)
    best = list(map(RougeScorer(["rouge2", "rougeL"]).score_multi, references, replies))
    for metric in ("rouge2", "rougeL"):
        assert ours[metric] == pytest.approx(100 * np.mean([x[metric].fmeasure for x in best]))


@given(st.text(" \n.,-1a&;<É中", max_size=30))
def test_splitting_between_spaces_gives_the_words_of_the_whole_text(text):
    assert words_of(text) == Tokenizer13a()(spaced(text.lower())).split()


def test_each_reply_scores_as_it_would_alone(tmp_path, cli):
    replies = ["the cat sat on the mat", "up", "it is"]
    first = [Reference("the cat sat on a mat", n, "a cat and a dog", ["who sat"]) for n in range(3)]
    second, vectors = ["dog", "down", "it is"], vector_file(tmp_path, "glove.txt")
    (tmp_path / "p.txt").write_text("\n".join(replies))
    (tmp_path / "a.txt").write_text("\n".join(second))
    (tmp_path / "b.jsonl").write_text("\n".join(json.dumps(x._asdict()) for x in first))
    files = [f"--references={tmp_path / name}" for name in ("a.txt", "b.jsonl")]
    command = ["score", f"--predictions={tmp_path / 'p.txt'}", *files, "--no-meteor"]
    rows = list(map(json.loads, cli(*command, "--each", f"--vectors={vectors}")[1].splitlines()))
    assert [row.pop("support") for row in rows] == [pytest.approx(200 / 3), None, None]
    assert [row["f1"] for row in rows] == [100, 0, 100]
    assert [row["embedding_average"] for row in rows] == [0, 0, 0]  # and not -100, for up and down
    for reply, *references, row in zip(replies, first, second, rows, strict=True):
        alone = scores([reply], [references])
        assert all(row[metric] == pytest.approx(alone[metric]) for metric in row.keys() & alone)
    (tmp_path / "a.txt").write_text("dog")
    assert "3 predictions but 1 references in" in cli(*command)[2]


def test_worked_support_and_knowledge_f1():
    reference = Reference("", 0, "The fee is two dollars.", ["Can I renew?", "a", "b", "c"])
    replies = ["You can renew for three dollars, dollars!", "The is.", "two dollars"]
    ours = scores(replies, [reference] * 3)
    assert ours["support"] == pytest.approx(100 * (2 / 3 + 1) / 2)  # "three" is made up
    assert ours["contentless"] == pytest.approx(100 / 3)
    assert ours["knowledge_f1"] == pytest.approx(100 * (2 / 11 + 2 / 5 + 4 / 6) / 3)
    stop_words = score_each(replies, [reference] * 3, meteor=False)[1]
    assert (stop_words["doc_bleu"], stop_words["support"]) == (100, None)


def test_chinese_scores_as_with_sacrebleus_tokenizer_for_it():
    replies = ["我想喝一杯热茶。", "他在2019年买了iPhone，很贵！"]
    references = ["我想喝一杯咖啡。", "她在2019年卖了iPhone，很便宜！"]
    ours = scores(replies, references)
    for n in (1, 4):
        bleu = sacrebleu.BLEU(tokenize="zh", smooth_method="none", max_ngram_order=n)
        assert ours[f"bleu{n}"] == pytest.approx(bleu.corpus_score(replies, [references]).score)
    first = scores(replies[:1], references[:1])  # seven characters, and a stop that is left out
    assert (first["f1"], first["rouge2"]) == pytest.approx((100 * 5 / 7, 100 * 4 / 6))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("コーヒーが好き。", "コ ー ヒ ー が 好 き 。"),
        ("ไม่รู้", "ไ ม่ รู้"),  # a mark stays with its letter
        ("안녕 하세요.", "안녕 하세요 ."),
        ("नमस्ते दुनिया!", "नमस्ते दुनिया !"),
        ("Привет, café", "привет , café"),
    ],
)
def test_only_scripts_without_spaces_are_split_into_characters(text, words):
    assert words_of(text) == words.split()
    assert alphanumeric_words_of(text) == [x for x in words.split() if x not in "。.,!"]


def test_worked_f1_distinct_and_length():
    ours = scores(["The cat sat.", "cat sat"], ["a cat ran home!", "dog"])
    assert ours["f1"] == pytest.approx((2 * 1 / (2 + 3) + 0) / 2 * 100)
    assert ours["distinct1"] == pytest.approx(4 / 6 * 100)
    assert ours["distinct2"] == pytest.approx(3 / 4 * 100)  # none crosses from "." to "cat"
    assert ours["length"] == 3


def test_worked_doc_bleu_and_new_words():
    turns = ["beach", "shark", "yes", "no"]  # "beach" is before the last three
    reference = Reference("", 0, "The shark eats a swimmer at the beach.", turns)
    ours = scores(["the shark shark eats beach cake ."], [reference])
    assert ours["doc_bleu"] == pytest.approx(5 / 7 * 100)  # the, shark once, eats, beach, "."
    assert ours["nw"] == 2  # eats, beach


def vector_file(folder, kind):
    text = "".join(f"{word} {x} {y}\n" for word, (x, y) in VECTORS.items()).encode()
    binary = b"".join(
        w.encode() + b" " + np.float32(v).tobytes() + b"\n" for w, v in VECTORS.items()
    )
    contents = {"glove.txt": text, "v.vec": b"3 2\n" + text, "v.bin": b"3 2\n" + binary}
    contents["v.bin.gz"] = gzip.compress(contents["v.bin"])
    (folder / kind).write_bytes(contents[kind])
    return folder / kind


@pytest.mark.parametrize("kind", ["glove.txt", "v.vec", "v.bin", "v.bin.gz"])
def test_worked_embedding_metrics(kind, tmp_path):
    ours = scores(
        ["up down right ???", "unknown"], ["down", "up"], vectors=vector_file(tmp_path, kind)
    )
    assert ours["embedding_average"] == pytest.approx(100 / np.sqrt(2) / 2)  # (1, -1) and (0, -2)
    assert ours["vector_extrema"] == pytest.approx(100 * 2 / np.sqrt(5) / 2)  # (1, -2) and (0, -2)
    assert ours["greedy_matching"] == pytest.approx(100 * ((-1 + 1 + 0) / 3 + 1) / 2 / 2)


def test_a_cut_vector_file_is_refused(tmp_path):
    path = vector_file(tmp_path, "v.bin")
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(InputError, match="not a whole word2vec"):
        read_vectors(path, {"up"})


def test_fleiss_kappa_of_a_worked_example():
    # Agreement is 1, 1/3, 0 and 1 on the items, and (25 + 9 + 16) / 144 by chance.
    votes = np.array([[3, 0, 0], [1, 2, 0], [1, 1, 1], [0, 0, 3]])
    assert fleiss_kappa(votes) == pytest.approx((7 / 12 - 50 / 144) / (1 - 50 / 144))
    assert fleiss_kappa(np.array([[3, 0, 0]])) is None


def test_intervals_resample_whole_conversations():
    replies = ["yes" if n % 2 else "no" for n in range(40) for _ in range(9)]

    def width(references):
        return np.ptp(scores(replies, references)["intervals"]["f1"])

    by_conversation = width([Reference("yes", n // 9) for n in range(360)])
    assert by_conversation == pytest.approx(2 * 1.96 * 50 / np.sqrt(40), rel=0.15)
    assert width(["yes"] * 360) == pytest.approx(by_conversation / 3, rel=0.2)


def test_the_interval_of_distinct_has_the_spread_of_fresh_samples():
    generator = np.random.default_rng(0)
    samples = [
        [" ".join(f"w{n}" for n in generator.zipf(1.4, 8)) for _ in range(200)] for _ in range(200)
    ]
    spread = np.std([100 * len(set(" ".join(replies).split())) / 1600 for replies in samples])
    ours = scores(samples[0], samples[0])
    low, high = ours["intervals"]["distinct1"]
    assert low < ours["distinct1"] < high
    assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.3)


AWKWARD = ["one\ntwo", "a\tb", "x ||| y", "", "||||||", "the same words", "a cat sat on mats 🙂"]
PLAIN = ["one two", "a b", "x y", "empty", "bars", "the same words", "the cats sit on a mat"]


def test_awkward_replies_score():
    assert scores(AWKWARD[:3], PLAIN[:3])["f1"] == 100
    assert scores([""], [""])["bleu1"] == 0


@needs_meteor
def test_meteor_scores_awkward_replies_and_adds_up_as_its_program_does(monkeypatch):
    run, statistics = meteor.run, []
    monkeypatch.setattr(meteor, "run", lambda text: statistics.extend(run(text)) or statistics)
    ours = score(AWKWARD, PLAIN)["meteor"]
    assert ours == pytest.approx(100 * float(run(" ||| ".join(["EVAL", *statistics]) + "\n")[-1]))


@needs_meteor
def test_meteor_takes_the_best_reference():
    rows = score_each(["a cat sat"] * 2, [["a dog ran", "a cat sat"], ["dog ran"]])
    assert [row["meteor"] for row in rows] == [pytest.approx(100), 0]


@needs_meteor
def test_missing_java_is_named_and_the_rest_is_scored(monkeypatch, caplog):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    ours = score(["a"], ["a"])
    assert "meteor" not in ours and ours["bleu1"] == pytest.approx(100)
    assert "needs Java" in caplog.text


@pytest.mark.parametrize(
    ("predictions", "references", "cause"),
    [
        ("ab", ["a", "b"], "not a string"),
        (["a", "b"], "ab", "not a string"),
        ([["a"]], ["a"], "one string"),
        (["a"], [[["a"]]], "one string"),
        (["a"], [[]], "1 to 100 references"),
        (["a", "b"], [["a", "b"]], "2 predictions but 1 references"),
        (["a"], ["a", "b"], "1 predictions but 2 references"),
        ([], [], "nothing to score"),
    ],
)
def test_lists_of_the_wrong_shape_raise(predictions, references, cause):
    with pytest.raises(InputError, match=cause):
        scores(predictions, references)


def test_score_keeps_blank_lines_as_empty_replies(tmp_path, cli):
    (tmp_path / "p.txt").write_bytes("yes\r\n\r\nno\u2028way\r\n".encode("utf-16"))
    (tmp_path / "r.txt").write_text("yes\nmaybe\nno way")
    files = f"--predictions={tmp_path / 'p.txt'}", f"--references={tmp_path / 'r.txt'}"
    assert json.loads(cli("score", *files, "--json", "--no-meteor")[1])["f1"] == pytest.approx(
        200 / 3
    )
