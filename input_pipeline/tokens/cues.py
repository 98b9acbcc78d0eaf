"""Cues: the few tokens that tell a model who said a turn, or how good a passage is."""

import enum

import numpy as np

from input_pipeline.tokens.ragged import Ragged
from input_pipeline.tokens.tokenizer import BOS, EOS, Tokenizer


class Cue(enum.IntEnum):
    """The place of each cue's tokens, counted from the last text of a split."""

    NONE = 0
    FIRST, SECOND, THIRD = 1, 2, 3  # before the sentences that most likely hold the answer
    USER, AGENT, QUESTION = 4, 5, 6
    START = 7  # BOS, with which a reply starts too


_WORDINGS = ("", "[1]", "[2]", "[3]", "User:", "Agent:", "Answer the question:")
# For each `data.form`, the cues before the turns of others, those of the replier, and the newest.
TURN_CUES = {
    "plain": (Cue.NONE, Cue.NONE, None),
    "speakers": (Cue.NONE, Cue.START, None),
    "prompt": (Cue.USER, Cue.AGENT, Cue.QUESTION),
}


def with_cues(tokens: Ragged, tokenizer: Tokenizer) -> Ragged:
    """The tokens of a split's texts, and after them those of each cue."""
    cues = Ragged.of([*tokenizer.encode(_WORDINGS), [BOS, EOS]], "i")
    offsets = np.concatenate([tokens.offsets, tokens.offsets[-1] + cues.offsets[1:]])
    return Ragged(np.concatenate([tokens.values, cues.values]), offsets)
