"""Scores a document's sentences against a query with BM25 (Robertson and Zaragoza 2009)."""

import array
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from input_pipeline.tokens.ragged import concatenated_ranges

_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W_\u3040-\u30ff\u4e00-\u9fff]+")
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's k1 and b
_OLDER_TURN = 0.4  # what a turn weighs beside the one after it


def words_of(text: str) -> list[str]:
    """The words of a text in lower case. An ideograph or a kana is a word."""
    return _WORD.findall(text.lower())


def pairs_of(words: Iterable[str]) -> list[str]:
    """Each word with the one after it, as one term."""
    return list(map(" ".join, itertools.pairwise(words)))


def query_of(turns: Iterable[Iterable[str]]) -> dict[str, float]:
    """The terms of some turns, given newest first, weighted by how lately each was said."""
    query: dict[str, float] = {}
    for age, terms in enumerate(turns):
        query = dict.fromkeys(terms, _OLDER_TURN**age) | query
    return query


class Bm25:
    """An inverted index of sentences, each given as its terms."""

    def __init__(self, sentences: Iterable[Sequence[str]]) -> None:
        self._ids: dict[str, int] = {}
        postings, sizes = array.array("i"), []
        for number, sentence in enumerate(sentences):
            sizes.append(len(sentence))
            for term, times in Counter(sentence).items():
                postings.extend((self._ids.setdefault(term, len(self._ids)), number, times))
        table = np.asarray(postings).reshape(-1, 3)
        self._table = table[np.argsort(table[:, 0], kind="stable")]  # term, sentence, times
        self._counts = np.bincount(table[:, 0])
        self._firsts = self._counts.cumsum() - self._counts
        odds = (len(sizes) - self._counts + 0.5) / (self._counts + 0.5)
        self._idf = np.array([math.log(1 + ratio) for ratio in odds.tolist()])
        self.lengths = np.array(sizes)
        relative = self.lengths / max(self.lengths.mean(), 1)
        self._damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * relative)

    def scores(self, query: Mapping[str, float]) -> Float[np.ndarray, " sentences"]:
        """Each sentence's score against a query, which gives each of its terms a weight."""
        postings, weights = self._postings(query)
        terms, found, times = self._table[postings].T
        gains = weights * self._idf[terms] * times / (times + self._damping[found])
        return np.bincount(found, gains, len(self.lengths)).astype(float)

    def overlaps(self, query: Mapping[str, float]) -> Float[np.ndarray, " sentences"]:
        """For each sentence, the summed weight of the query's terms that it has."""
        postings, weights = self._postings(query)
        return np.bincount(self._table[postings, 1], weights, len(self.lengths)).astype(float)

    def _postings(
        self, query: Mapping[str, float]
    ) -> tuple[Int[np.ndarray, " postings"], Float[np.ndarray, " postings"]]:
        """The table's rows for the query's terms, and the weight of each row's term."""
        known = [term for term in query if term in self._ids]
        ids = np.array([self._ids[term] for term in known], int)
        counts, weights = self._counts[ids], np.array([query[term] for term in known])
        return concatenated_ranges(self._firsts[ids], counts), weights.repeat(counts)
