"""BCTCE: `bctce:CORPUS[,OPTION...]`, with the paper's settings unless an option changes them."""

from ml_collections import ConfigDict

from dialogue_jax.config import Changes, preset

MODEL = {
    "name": "bctce",
    "width": 512,
    "heads": 8,
    "inner": 2048,
    "layers": 4,
    "dropout": 0.1,
    "copying": False,
    "document": True,
    "history": True,
    "bichannel": True,
    "context_encoder": True,
    "utterance_encoder": True,
}
PAPER = {"data.history_turns": 4, "train.epochs": 50, "train.learning_rate": 1e-4}
OPTIONS: dict[str, Changes] = {
    "small": {
        "model.width": 256,
        "model.heads": 4,
        "model.inner": 1024,
        "model.layers": 2,
        "train.epochs": 10,
        "train.learning_rate": 1e-3,
        "train.warmup_steps": 200,
        "train.clip_norm": 1.0,
    },
    "tiny": {
        "model.width": 64,
        "model.heads": 4,
        "model.inner": 128,
        "model.layers": 1,
        "train.epochs": 2,
        "train.micro_batches": 1,
        "train.max_shapes": 2,
        "train.learning_rate": 5e-3,
        "train.warmup_steps": 100,
        "train.clip_norm": 1.0,
    },
    "copy": {"model.copying": True},
    "no_document": {"model.document": False},
    "no_history": {"model.history": False},
    "no_bichannel": {"model.bichannel": False},
    "no_context_encoder": {"model.context_encoder": False},
    "no_utterance_encoder": {"model.utterance_encoder": False},
}


def get_config(argument: str) -> ConfigDict:
    return preset(argument, MODEL, PAPER, OPTIONS)
