"""Before any training, our models compute what transformers does with the same T5."""

import json

import numpy as np
import pytest

from dialogue_jax import registry
from dialogue_jax.decoding.writer import Writer
from dialogue_jax.pretrained.hub import Unreachable
from dialogue_jax.pretrained.t5 import T5
from dialogue_jax.settings import DecodeSettings
from input_pipeline.preparation.preprocessor import Preprocessor
from input_pipeline.reading.conversation import Conversation
from input_pipeline.settings import DataSettings
from input_pipeline.tokens.split import Split
from input_pipeline.tokens.tokenizer import PAD
from tests import support
from tests.dialogue_jax.pretrained import reference

CASES = [(name, {"name": "transformer"}) for name in reference.MODELS]
CASES += [(reference.MODELS[0], {"name": "bctce", "copying": True})]


@pytest.mark.parametrize(("name", "section"), CASES, ids=lambda x: str(x).partition("/")[2])
def test_log_probabilities_and_greedy_replies(name, section, corpora):
    try:
        t5 = T5(name)
    except Unreachable as error:
        pytest.skip(str(error))
    model = registry.build_model(section | t5.settings | {"pretrained": name}, len(t5.tokenizer))
    params, expected = model.params_from(t5.params()), json.loads(reference.FILE.read_text())[name]
    exchanges = reference.exchanges(corpora / "support.tar.gz")
    split = Split.of(Conversation.of(turns, document) for document, *turns in exchanges)
    preprocessor = Preprocessor(DataSettings(turn_tokens=200), t5.tokenizer, None)
    examples = preprocessor.examples(split, split.reply_turns, *preprocessor.encode(split))

    log_probs = support.log_probs(model, params, support.one_batch(model, examples))
    for number, theirs in enumerate(expected):
        np.testing.assert_allclose(log_probs[number], theirs["log_probs"], atol=1e-3)
    settings = DecodeSettings(min_length=0, max_length=reference.STEPS, batch_size=3)
    written = Writer(model, params, settings)(examples)
    ours = [reference.checksum((reply[reply != PAD] - 1).tolist()) for reply in written]
    assert ours == [theirs["greedy"] for theirs in expected]
