"""Embedding Average, Vector Extrema and Greedy Matching (Liu et al. 2016)."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from dialogue_jax.metrics.matching import Texts
from dialogue_jax.metrics.tally import Tally, means, ratio
from dialogue_jax.metrics.words import words_of

Sentence = Float[np.ndarray, "words depth"]


def embedding_scores(texts: Texts, vectors: Mapping[str, np.ndarray]) -> Tally:
    """A tally of the similarity of replies to references, by their words' vectors.

    Unknown words are left out, and a pair with no known word on one side scores 0.
    """

    def embedded(text: str) -> Sentence:
        return np.array([vectors[word] for word in words_of(text) if word in vectors])

    def best(group: Sequence[str]) -> np.ndarray:
        reply, *references = map(embedded, group)
        return np.max([scores(reply, reference) for reference in references], axis=0)

    def scores(ours: Sentence, theirs: Sentence) -> tuple[float, float, float]:
        if not len(ours) or not len(theirs):
            return 0, 0, 0
        cosines = _unit(ours) @ _unit(theirs).T
        return (
            _unit(ours.sum(0)) @ _unit(theirs.sum(0)),
            _unit(_extrema(ours)) @ _unit(_extrema(theirs)),
            (cosines.max(0).mean() + cosines.max(1).mean()) / 2,
        )

    average, extrema, greedy = zip(*map(best, texts), strict=True)
    return means(embedding_average=average, vector_extrema=extrema, greedy_matching=greedy)


def _extrema(sentence: Sentence) -> Float[np.ndarray, " depth"]:
    """The value of largest magnitude: a plain maximum makes any two sentences look alike."""
    highest, lowest = sentence.max(0), sentence.min(0)
    return np.where(highest >= -lowest, highest, lowest)


def _unit(x: np.ndarray) -> np.ndarray:
    return ratio(x, np.linalg.norm(x, axis=-1, keepdims=True))
