"""SEQS: `seqs:CORPUS[,OPTION...]`."""

from ml_collections import ConfigDict

from bctce_jax.paper import TRAINING
from dialogue_jax.config import preset
from dialogue_jax.sizes import RECURRENT_SIZES

ABLATIONS = {"no_history": {"model.history": False}}


def get_config(argument: str) -> ConfigDict:
    return preset("seqs", argument, TRAINING, RECURRENT_SIZES | ABLATIONS)
