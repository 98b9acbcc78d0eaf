import json
import random
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.corpora import demo
from input_pipeline.errors import InputError
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.preparation.leakage import leaked
from input_pipeline.reading.conversation import Conversation
from input_pipeline.settings import DataSettings, TopicSettings
from input_pipeline.storage.cache import mirrored
from input_pipeline.tokens.split import Split
from input_pipeline.tokens.tokenizer import EOS, train_tokenizer
from tests import support


def prepare(path, records, **settings):
    path.write_text("\n".join(map(json.dumps, records)))
    return PreparedCorpus(DataSettings(source=str(path), **settings))


def split_of(*chats):
    return Split.of(map(Conversation.of, chats))


def homes(corpus):
    return {tuple(t): name for name, split in corpus.splits.items() for t in split.transcripts()}


@pytest.fixture(scope="module")
def tokenizer():
    return train_tokenizer(split_of(*(r["turns"] for r in support.conversations(5))), 8000)


@given(
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="▁\0"))
    | st.just("</s> <unk>")
)
def test_a_tokenizer_from_twenty_lines_gives_any_words_back(tokenizer, text):
    (ids,) = tokenizer.encode([text])
    assert tokenizer.decode(ids).split() == text.split()
    assert ids[-1] == EOS and (ids[:-1] > 3).all()


def test_chinese_text_gets_a_vocabulary_and_topics(tmp_path):
    generator, characters = random.Random(0), [chr(0x4E00 + n) for n in range(600)]
    records = [
        {"turns": ["".join(generator.choices(characters, k=30)) for _ in "ab"]} for _ in range(60)
    ]
    assert (
        prepare(tmp_path / "a.jsonl", records).preprocessor(TopicSettings()).topics.pieces.size > 50
    )
    with pytest.raises(InputError, match="vocab_size=400 is too small"):
        prepare(tmp_path / "a.jsonl", records, vocab_size=400).preprocessor(None)


def test_a_changed_file_or_setting_is_never_served_stale(tmp_path):
    path, records = tmp_path / "a.jsonl", support.conversations(40)
    first = prepare(path, records)
    size = len(first.preprocessor(None).tokenizer)
    assert len(prepare(path, records, vocab_size=300).preprocessor(None).tokenizer) <= 300 < size
    assert (
        first.preprocessor(TopicSettings(words=1)).topics.key
        != first.preprocessor(TopicSettings()).topics.key
    )
    records[0]["turns"][1] = "Food."  # the same size
    assert tuple(records[0]["turns"]) in homes(prepare(path, records)).keys() - homes(first).keys()


def test_a_failed_preparation_leaves_nothing_to_be_served(tmp_path):
    (tmp_path / "train.jsonl").write_text('{"turns": ["a", "b"]}\nbroken')
    for _ in range(2):
        with pytest.raises(InputError, match="line 2"):
            PreparedCorpus(DataSettings(source=str(tmp_path)))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:20]),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x7f"),
    ],
    ids=["missing", "cut short", "changed"],
)
def test_damaged_files_in_the_cache_are_made_again(tmp_path, spoil):
    def prepared():
        corpus = prepare(tmp_path / "a.jsonl", support.conversations(20), dir=str(tmp_path / "c"))
        examples = corpus.examples("train", corpus.preprocessor(TopicSettings(passes=1)))
        return homes(corpus), examples.tokens.values.tolist(), corpus.leaked("test").tolist()

    before = prepared()
    for path in list(tmp_path.glob("c/*/*/**/[a-z]*")):
        if path.is_file():
            spoil(path)
    assert prepared() == before


def test_a_damaged_shared_copy_is_made_again_and_replaced(tmp_path):
    def build(folder):
        (folder / "file").write_text("whole")

    local, shared = tmp_path / "local", tmp_path / "shared"
    mirrored(local, build, shared)
    shutil.rmtree(local)
    (shared / "file").write_text("wh")
    assert (mirrored(local, build, shared) / "file").read_text() == "whole"
    assert (shared / "file").read_text() == "whole"


def test_a_conversation_keeps_its_split_as_the_file_grows(tmp_path):
    records = support.conversations(600)
    before, after = (
        homes(prepare(tmp_path / "a.jsonl", r)) for r in (records[:300], records[::-1])
    )
    assert before.items() < after.items()
    assert 15 < list(after.values()).count("test") < 50


@given(st.integers(3, 12), st.integers(0, 1000))
def test_a_very_small_file_fills_every_split(tmp_path, count, seed):
    corpus = prepare(tmp_path / "a.jsonl", support.conversations(count, seed))
    sizes = [len(corpus.split(name).conversations) for name in ("train", "valid", "test")]
    assert min(sizes) >= 1 and sum(sizes) == count


def test_a_folder_gives_its_splits_and_no_others(tmp_path):
    (tmp_path / "Train.csv").write_text("chat,text\n1,a\n1,b\n")
    (tmp_path / "dev.txt").write_text("c __eou__ d __eou__")
    corpus = PreparedCorpus(DataSettings(source=str(tmp_path)))
    assert homes(corpus) == {("a", "b"): "train", ("c", "d"): "valid"}
    with pytest.raises(InputError, match="has no test split"):
        corpus.split("test")
    (tmp_path / "valid.txt").write_text("")
    with pytest.raises(InputError, match="could each be the valid split"):
        PreparedCorpus(DataSettings(source=str(tmp_path)))


def test_leakage_needs_half_the_4_grams_in_one_conversation():
    train = split_of(["a b c", "d e"], ["p q r s"], ["q r s t"], ["hi", "hi"])
    held_out = split_of(
        ["A, b c d e x y"], ["a b c d e x y z"], ["p q r s t u v"], ["hi hi"], ["new"]
    )
    assert leaked(held_out, train).tolist() == [True, False, False, True, False]


def test_the_demo_is_seeded_and_its_test_documents_are_new():
    splits = demo.splits()
    documents = [chat.turns[0].document for split in splits.values() for chat in split]
    assert splits == demo.splits()
    assert len(set(documents)) == len(documents)
    for chat in splits["test"]:
        assert chat.turns[-2].text.endswith(tuple(demo.FACT_QUESTIONS))
        assert chat.turns[-1].text in chat.turns[-1].document


def test_prepared_arrays_are_memory_mapped(tmp_path):
    corpus = prepare(tmp_path / "a.jsonl", support.conversations(20))
    assert isinstance(
        corpus.examples("train", corpus.preprocessor(None)).tokens.values.base, np.memmap
    )


def test_a_frequent_word_is_one_piece_though_a_space_always_follows_it():
    texts = [f"marmalade {n} times" for n in range(200)]
    tokenizer = train_tokenizer(Split.of([Conversation.of(texts)]), 8000)
    assert tokenizer.whole_piece("marmalade")
