"""How varied replies are: Distinct-1 and Distinct-2 (Li et al. 2016), and repetition."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from dialogue_jax.metrics.tally import Tally, means, ratio
from dialogue_jax.metrics.words import Words, alphanumeric_words_of, ngrams

_SHARED = -1
_PHRASE_WORDS = 4


def distinct(replies: Sequence[Words], conversations: Int[np.ndarray, " replies"], n: int) -> Tally:
    """A tally of different n-grams over all n-grams. That of a subset must be made anew.

    A conversation drawn twice adds no new n-gram, so a plain bootstrap would fall far below the
    score. Each conversation counts instead for what would be lost without it, the n-grams that it
    alone has, plus an equal part of the others.
    """
    _, firsts, groups = np.unique(conversations, return_index=True, return_inverse=True)
    owners: dict[tuple[str, ...], int] = {}
    for reply, group in zip(replies, groups.tolist(), strict=True):
        for gram in ngrams(reply, n):
            if owners.setdefault(gram, group) != group:
                owners[gram] = _SHARED
    in_common, *own = np.bincount(np.array([*owners.values()], int) + 1, minlength=len(firsts) + 1)
    counts = np.zeros((len(replies), 2))
    counts[firsts, 0] = np.array(own) + in_common / len(firsts)
    counts[:, 1] = [max(len(reply) - n + 1, 0) for reply in replies]
    return Tally(counts, lambda sums: {f"distinct{n}": 100 * ratio(*sums.T).clip(max=1)})


def repetition(replies: Sequence[str]) -> Tally:
    """The shares of replies that have some four words twice, and that are the same as another."""
    words = [tuple(alphanumeric_words_of(reply)) for reply in replies]
    phrases, uses = (ngrams(reply, _PHRASE_WORDS) for reply in words), Counter(words)
    return means(
        looping=[len(set(each)) < len(each) for each in phrases],
        duplicated=[uses[reply] > 1 for reply in words],
    )
