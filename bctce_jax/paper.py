"""What the models of BCTCE's paper share: how they are trained, and their published scores."""

from pathlib import Path

from dialogue_jax.papers import Paper

# Section 4.1.
TRAINING = {"data.history_turns": 4, "train.epochs": 50, "train.learning_rate": 1e-4}
RUBRIC = {
    "fluency": "Is the reply well-formed language? 0: no. 1: partly. 2: yes.",
    "coherence": "Does it follow from the conversation? 0: no. 1: loosely. 2: closely.",
    "diversity": "Does it say something specific? 0: it is dull. 1: a little. 2: yes.",
}
# Tables 1, 2, 4 and 5. Perplexity is starred: the vocabulary behind it is not given.
PAPER = Paper("BCTCE", Path(__file__).with_name("published.tsv"), RUBRIC)
