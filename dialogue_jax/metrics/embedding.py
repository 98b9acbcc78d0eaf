"""Embedding Average, Vector Extrema and Greedy Matching (Liu et al. 2016)."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from dialogue_jax.metrics.tally import Tally, means, ratio
from dialogue_jax.metrics.words import Words

Sentence = Float[np.ndarray, "words depth"]


def embedding_scores(
    replies: Sequence[Words], references: Sequence[Words], vectors: Mapping[str, np.ndarray]
) -> Tally:
    """Unknown words are left out, and a pair with no known word on one side scores 0."""

    def scores(*pair: Words) -> tuple[float, float, float]:
        ours, theirs = (np.array([vectors[w] for w in words if w in vectors]) for words in pair)
        if not len(ours) or not len(theirs):
            return 0, 0, 0
        cosines = _unit(ours) @ _unit(theirs).T
        return (
            _unit(ours.sum(0)) @ _unit(theirs.sum(0)),
            _unit(_extrema(ours)) @ _unit(_extrema(theirs)),
            (cosines.max(0).mean() + cosines.max(1).mean()) / 2,
        )

    average, extrema, greedy = zip(*map(scores, replies, references), strict=True)
    return means(embedding_average=average, vector_extrema=extrema, greedy_matching=greedy)


def _extrema(sentence: Sentence) -> Float[np.ndarray, " depth"]:
    """The value of largest magnitude: a plain maximum makes any two sentences look alike."""
    highest, lowest = sentence.max(0), sentence.min(0)
    return np.where(highest >= -lowest, highest, lowest)


def _unit(x: np.ndarray) -> np.ndarray:
    return ratio(x, np.linalg.norm(x, axis=-1, keepdims=True))
