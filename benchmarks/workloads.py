"""Writes the same token ids that our side reads, for a peer to read."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from dialogue_jax.pretrained.t5 import ARCHITECTURE
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.ragged import Ragged, concatenated_ranges

# Speed does not depend on the weights, so a model of one of these shapes needs no download.
FLAN_T5 = {
    "small": {"width": 512, "heads": 6, "inner": 1024, "layers": 8, "decoder_layers": 8},
    "base": {"width": 768, "heads": 12, "inner": 2048, "layers": 12, "decoder_layers": 12},
}
T5_VOCAB = 32_128


def write_conversations(examples: Examples, path: Path) -> None:
    """Writes conversations for the papers' baseline, which makes its own examples."""
    split = examples.split
    documents = np.split(split.documents, split.conversations.offsets[1:-1])
    with path.open("w") as file:
        for turns, shown in zip(split.conversations, documents, strict=True):
            ids = [[examples.tokens[t][:-1].tolist() for t in texts] for texts in (turns, shown)]
            print(json.dumps({"turns": ids[0], "documents": ids[1]}), file=file)


def write_prompts(examples: Examples, model: dict, path: Path) -> None:
    """Writes a T5's config for transformers, with the input and reply of each example."""
    config = {theirs: model[ours] for ours, theirs in ARCHITECTURE.items()}
    config |= {"vocab_size": T5_VOCAB, "tie_word_embeddings": False}
    each = (examples[[row]] for row in range(len(examples)))
    pairs = [(ids_of(x, "document", "dialogue"), ids_of(x, "reply")) for x in each]
    path.write_text(json.dumps({"config": config, "examples": pairs}))


def ids_of(example: Examples, *channels: str) -> list[int]:
    """The token ids that one example has in some channels, end to end."""
    spans = (map(np.ravel, example.spans(channel)) for channel in channels)
    places = np.concatenate([concatenated_ranges(*each) for each in spans])
    return example.tokens.values[places].tolist()


def stretched(examples: Examples, times: int) -> Examples:
    """The same examples, with each document repeated so many times."""
    documents = set(examples.split.documents.tolist())
    texts = (
        [*np.tile(ids[:-1], times if number in documents else 1), ids[-1]]
        for number, ids in enumerate(examples.tokens)
    )
    return replace(examples, tokens=Ragged.of(texts, "i"))
