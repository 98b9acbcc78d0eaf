"""HAT: `hat:CORPUS[,OPTION...]`."""

from ml_collections import ConfigDict

from dialogue_jax.config import preset
from dialogue_jax.sizes import RECURRENT_SIZES
from hat_jax.paper import TRAINING

VARIANTS = {
    "copy": {"model.copying": True},
    "no_topic": {"model.topics": False},
    "no_attention": {"model.attention": False},
}


def get_config(argument: str) -> ConfigDict:
    return preset("hat", argument, TRAINING, RECURRENT_SIZES | VARIANTS)
