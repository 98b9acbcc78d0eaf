"""Distinct-1 and Distinct-2 (Li et al. 2016): different n-grams over all n-grams."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from dialogue_jax.metrics.tally import Tally, ratio
from dialogue_jax.metrics.words import Words, ngrams

_SHARED = -1


def distinct(replies: Sequence[Words], conversations: Int[np.ndarray, " replies"], n: int) -> Tally:
    """For exactly these replies: the tally of a subset must be made anew.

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
