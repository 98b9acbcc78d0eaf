"""HAT: `hat:CORPUS[,OPTION...]`, with the paper's settings unless an option changes them."""

from ml_collections import ConfigDict

from dialogue_jax.config import Changes, preset

MODEL = {"name": "hat", "width": 512, "embedding": 256, "layers": 2, "dropout": 0.3, "topics": True}
PAPER = {
    "data.history_turns": 10,
    "train.epochs": 80,
    "train.micro_batches": 2,
    "train.max_shapes": 12,
    "train.learning_rate": 1e-4,
    "train.patience": 5,
    "train.weight_decay": 1e-6,
    "train.clip_norm": 3.0,
    "train.seed": 30,
}
OPTIONS: dict[str, Changes] = {
    "small": {
        "model.width": 256,
        "model.embedding": 128,
        "model.layers": 1,
        "model.dropout": 0.1,
        "train.epochs": 10,
        "train.learning_rate": 3e-3,
        "train.warmup_steps": 200,
    },
    "tiny": {
        "model.width": 48,
        "model.embedding": 32,
        "model.layers": 1,
        "model.dropout": 0.0,
        "train.epochs": 2,
        "train.micro_batches": 1,
        "train.max_shapes": 2,
        "train.learning_rate": 1e-2,
        "train.warmup_steps": 100,
    },
    "no_topic": {"model.topics": False},
}


def get_config(argument: str) -> ConfigDict:
    config = preset(argument, MODEL, PAPER, OPTIONS)
    config.data.document_as_turn = config.data.corpus == "personachat"
    return config
