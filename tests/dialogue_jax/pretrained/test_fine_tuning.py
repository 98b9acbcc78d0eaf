"""A run that starts from a pretrained model."""

import shutil

import jax
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given
from hypothesis import strategies as st

import dialogue_jax
from dialogue_jax.papers import find_paper
from dialogue_jax.pretrained.t5 import T5
from dialogue_jax.training.checks import check_frozen
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.tokens.quoting import settled_text
from input_pipeline.tokens.tokenizer import UNK
from tests import support


@pytest.fixture(scope="module")
def run(t5_folder, own_file, tmp_path_factory):
    """Its pretrained model is gone."""
    folder = tmp_path_factory.mktemp("fine-tuned")
    changes = {"data.source": own_file, "train.steps": 3, "train.max_shapes": 1}
    changes["model.pretrained"] = shutil.copytree(t5_folder, folder / "t5")
    dialogue_jax.train("bctce:custom,pretrained,copy", folder / "run", changes)
    shutil.rmtree(folder / "t5")
    return folder / "run"


def test_only_the_frozen_parts_stay_as_they_were(run, t5_folder):
    responder = dialogue_jax.load(run)
    first = responder.model.params_from(T5(str(t5_folder)).params())
    for path, is_same in jax.tree.leaves_with_path(
        jax.tree.map(np.array_equal, first, nn.unbox(responder.weights))
    ):
        is_frozen = {"embed", "positions", "read_utterance"} & {entry.key for entry in path}
        assert is_same == bool(is_frozen), path


def test_it_explains_exports_and_resumes_without_the_pretrained_model(run, tmp_path):
    question = ["Which word?"], "Word: tiger."
    explanation = dialogue_jax.load(run).explain(*question)
    assert ["".join(x["words"]).strip() for x in explanation["sources"]] == [
        "Word: tiger.",
        "Which word?",
    ]
    dialogue_jax.export(run, tmp_path / "bot")
    assert dialogue_jax.load(tmp_path / "bot").reply(*question) == explanation["reply"]
    copy = shutil.copytree(run, tmp_path / "copy")
    assert dialogue_jax.resume(copy, {"train.steps": 4}).step == 4


def test_the_input_is_worded_as_a_prompt(run):
    responder = dialogue_jax.load(run)
    request = responder.requests([{"turns": ["I like", "Fine.", "Which?"], "document": "A tiger."}])
    texts = (support.sequences(request, 0, name)[0] for name in ("document", "dialogue"))
    assert list(map(responder.preprocessor.tokenizer.decode, texts)) == [
        "[1] A tiger.",
        "User: I like Agent: Fine. Answer the question: Which?",
    ]


@pytest.mark.parametrize(
    "document",
    [
        "Ask Muñoz or Peña.",
        "Open /user/{id} now",
        "Fine 👍 or 👩‍🔧 and 10²",
        "Steps:\n- one\n- two",
    ],
)
def test_what_the_vocabulary_lacks_is_quoted_as_it_was_written(run, document):
    responder = dialogue_jax.load(run)
    request = responder.requests([{"turns": ["Which word?"], "document": document}])
    assert (
        responder.text(responder.preprocessor.tokenizer.encode([document])[0], request) == document
    )


@pytest.fixture(scope="module")
def responder(run):
    return dialogue_jax.load(run)


@given(
    st.lists(
        st.sampled_from(["I like", "Muñoz", "{a}", "Peña", "👍", "\n- one", "tiger"]), min_size=4
    )
)
def test_settled_text_is_never_taken_back(responder, words):
    document = " ".join(words)
    request = responder.requests([{"turns": ["Which word?"], "document": document}])
    tokenizer = responder.preprocessor.tokenizer
    reply = tokenizer.encode([f"{' '.join(words[1:])} and so it is as I like it"])[0]
    settled = [settled_text(reply[:n], request, tokenizer) for n in range(len(reply))]
    assert all(map(responder.text(reply, request).startswith, settled))
    assert settled[-1].endswith(" as I") == (UNK not in reply)


def test_a_request_is_laid_out_as_its_example_was_in_evaluation(run):
    responder = dialogue_jax.load(run)
    valid = PreparedCorpus(responder.settings.data).examples("valid", responder.preprocessor)
    turns = [valid.split.text(turn) for turn in valid.history[-1, ::-1] if turn >= 0]
    request = responder.requests(
        [{"turns": turns, "document": valid.split.text(valid.document[-1])}]
    )
    for channel in responder.model.reads:
        assert support.sequences(request, 0, channel) == support.sequences(valid, -1, channel)


def test_a_mistyped_part_to_freeze_is_named(run, caplog):
    check_frozen(dialogue_jax.load(run).weights, frozenset({"embed", "positions", "decodr"}))
    assert "The model has no decodr to freeze" in caplog.text


def test_a_report_does_not_take_it_for_the_papers_own_row(run):
    assert find_paper("bctce").adds_to("bctce,copy", dialogue_jax.load(run).settings.model)
