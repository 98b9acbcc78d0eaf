"""ITDD: `itdd:CORPUS[,OPTION...]`."""

from ml_collections import ConfigDict

from bctce_jax.paper import TRAINING
from dialogue_jax.config import preset
from dialogue_jax.sizes import TRANSFORMER_SIZES

BASE = TRAINING | {"data.history_turns": 3, "train.micro_batches": 8}
GREEDY_DRAFT = {size: {**x, "model.draft_beam": 1} for size, x in TRANSFORMER_SIZES.items()}


def get_config(argument: str) -> ConfigDict:
    return preset("itdd", argument, BASE, GREEDY_DRAFT)
