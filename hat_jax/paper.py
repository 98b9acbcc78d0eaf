"""What the models of HAT's paper share: how they are trained, and their published scores."""

from pathlib import Path

from dialogue_jax.papers import Paper

# Table 2.
TRAINING = {
    "data.history_turns": 10,
    "train.epochs": 80,
    "train.micro_batches": 2,
    "train.max_shapes": 8,
    "train.neighbours": 8,
    "train.learning_rate": 1e-4,
    "train.patience": 5,
    "train.weight_decay": 1e-6,
    "train.clip_norm": 3.0,
    "train.seed": 30,
}
# Where reading the words is most of the work, sharing turns saves more than tight shapes do.
HRED_TRAINING = TRAINING | {"train.micro_batches": 1, "train.max_shapes": 2}
RUBRIC = {
    "score": "0: ungrammatical or beside the point. 1: it could be a reply, but is generic. "
    "2: natural, relevant and informative.",
}
# Tables 3 to 5 and 10 to 15. Starred: perplexity and the embedding metrics, whose vocabulary and
# vectors are not given, and Distinct-2 of the PersonaChat ablations, which looks misplaced.
PAPER = Paper("HAT", Path(__file__).with_name("published.tsv"), RUBRIC, reports_shares=True)
