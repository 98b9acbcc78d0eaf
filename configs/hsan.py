"""HSAN: `hsan:CORPUS[,OPTION...]`."""

from ml_collections import ConfigDict

from dialogue_jax.config import preset
from dialogue_jax.sizes import TRANSFORMER_SIZES
from hat_jax.paper import TRAINING


def get_config(argument: str) -> ConfigDict:
    return preset("hsan", argument, TRAINING, TRANSFORMER_SIZES)
