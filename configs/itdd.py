"""ITDD: `itdd:CORPUS[,OPTION...]`."""

from ml_collections import ConfigDict

from bctce_jax.paper import TRAINING
from dialogue_jax.config import preset
from dialogue_jax.sizes import TRANSFORMER_SIZES

BASE = TRAINING | {"data.history_turns": 3, "train.micro_batches": 8}
# A small model trained on forced drafts comes to lean on them, and is lost with a free one.
FREE_DRAFT = {"model.training_draft": "free", "model.draft_beam": 1, "model.draft_tokens": 20}
SIZES = {size: {**changes, **FREE_DRAFT} for size, changes in TRANSFORMER_SIZES.items()}


def get_config(argument: str) -> ConfigDict:
    return preset("itdd", argument, BASE, SIZES)
