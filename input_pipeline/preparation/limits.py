"""Settings that are left to the data: how much of a turn is kept, and whether it says who spoke."""

from dataclasses import replace

import numpy as np
from jaxtyping import Int

from input_pipeline.settings import DataSettings
from input_pipeline.tokens.ragged import Ragged
from input_pipeline.tokens.split import UNKNOWN_SPEAKER, Split

_LEAST_TOKENS, _MOST_TOKENS = 50, 256
_UNCUT_PERCENT = 99.5


def fitted_to(train: Split, tokens: Ragged, settings: DataSettings) -> DataSettings:
    """The settings, with those that were left open chosen for this training split."""
    lengths = tokens.lengths[train.conversations.values] - 1
    names_speakers = (train.speakers != UNKNOWN_SPEAKER).any()
    reply_tokens = settings.reply_tokens or settings.turn_tokens
    return replace(
        settings,
        turn_tokens=settings.turn_tokens or _enough_for(lengths),
        reply_tokens=reply_tokens or _enough_for(lengths[train.reply_turns]),
        form=settings.form or ("speakers" if names_speakers else "plain"),
    )


def _enough_for(lengths: Int[np.ndarray, " texts"]) -> int:
    usual = np.percentile(lengths, _UNCUT_PERCENT, method="higher")
    return int(np.clip(usual, _LEAST_TOKENS, _MOST_TOKENS))
