"""Finds held-out conversations that are, for the most part, also in the training split."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool
from scipy import sparse

from input_pipeline.tokens.split import Split

_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W_\u4e00-\u9fff]+")
_CHUNK = 500


def leaked(held_out: Split, train: Split) -> Bool[np.ndarray, " conversations"]:
    """Whether one training conversation has half or more of each one's distinct word 4-grams."""
    columns: dict[int, int] = {}
    wanted = [
        [columns.setdefault(gram, len(columns)) for gram in grams] for grams in _grams(held_out)
    ]
    ours = _incidence(wanted, len(columns)).T.tocsr()
    most_shared = np.zeros(len(wanted), np.int32)
    known = ([columns[gram] for gram in grams & columns.keys()] for grams in _grams(train))
    while chunk := list(itertools.islice(known, _CHUNK)):
        shared = _incidence(chunk, len(columns)) @ ours
        np.maximum.at(most_shared, shared.indices, shared.data)
    return 2 * most_shared >= np.array([len(grams) for grams in wanted]).clip(1)


def _grams(split: Split) -> Iterator[set[int]]:
    for turns in split.transcripts():
        words = _WORD.findall(" ".join(turns).lower())
        grams = zip(words, words[1:], words[2:], words[3:], strict=False)
        yield set(map(hash, grams if len(words) >= 4 else [tuple(words)]))


def _incidence(rows: list[list[int]], columns: int) -> sparse.csr_array:
    indices = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array((np.ones_like(indices), indices, starts), shape=(len(rows), columns))
