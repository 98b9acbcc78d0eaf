"""DSHRED: `dshred:CORPUS[,OPTION...]`."""

from ml_collections import ConfigDict

from dialogue_jax.config import preset
from dialogue_jax.sizes import RECURRENT_SIZES
from hat_jax.paper import HRED_TRAINING


def get_config(argument: str) -> ConfigDict:
    return preset("dshred", argument, HRED_TRAINING, RECURRENT_SIZES)
