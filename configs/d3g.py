"""D3G: `d3g:CORPUS[,OPTION...]`."""

from ml_collections import ConfigDict

from bctce_jax.paper import TRAINING
from dialogue_jax.config import preset
from dialogue_jax.sizes import RECURRENT_SIZES


def get_config(argument: str) -> ConfigDict:
    return preset("d3g", argument, TRAINING, RECURRENT_SIZES)
