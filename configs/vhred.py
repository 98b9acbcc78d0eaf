"""VHRED: `vhred:CORPUS[,OPTION...]`."""

from ml_collections import ConfigDict

from dialogue_jax.config import preset
from dialogue_jax.sizes import RECURRENT_SIZES
from hat_jax.paper import HRED_TRAINING

# A short run must weigh the divergence early, or its prior will be of no use.
SIZES = {
    "small": {**RECURRENT_SIZES["small"], "model.anneal_steps": 1000},
    "tuned": {**RECURRENT_SIZES["tuned"], "model.anneal_steps": 1000},
    "tiny": {**RECURRENT_SIZES["tiny"], "model.anneal_steps": 100, "model.latent": 16},
}


def get_config(argument: str) -> ConfigDict:
    return preset("vhred", argument, HRED_TRAINING, SIZES)
