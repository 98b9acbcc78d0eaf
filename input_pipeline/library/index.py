"""An inverted index of articles' stems and pairs of stems, as arrays that load at once."""

import functools
import unicodedata
import zlib
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import Stemmer
from jaxtyping import Float, Int, UInt32

from input_pipeline.passages.bm25 import words_of
from input_pipeline.tokens.ragged import concatenated_ranges

Terms = UInt32[np.ndarray, " terms"]  # each is a hash of a stem, or of two that follow each other

_SATURATION, _LENGTH_WEIGHT = 2.0, 0.9  # BM25's k1 and b
_TITLE_WORDS, _TITLE_WEIGHT = 25, 4  # an article's first words say what it is about
_MULTIPLIER = np.uint32(0x9E3779B1)


def words_in(text: str) -> list[str]:
    """The words of a text, the same whether or not it has ligatures or composed accents."""
    return words_of(unicodedata.normalize("NFKC", text))


def stems_of(words: list[str]) -> Terms:
    """A hash of each word's stem."""
    return np.fromiter(map(_hashed_stem, words), np.uint32, len(words))


def pairs_of(stems: Terms) -> Terms:
    """A hash of each two stems that stand side by side."""
    return stems[:-1] * _MULTIPLIER + stems[1:]


class Postings(NamedTuple):
    """The places where some terms occur: a row for each term in each article that has it."""

    articles: Int[np.ndarray, " matches"]
    counts: Int[np.ndarray, " matches"]
    rarities: Float[np.ndarray, " matches"]  # IDF, as a share of that of a term in one article


class Index(NamedTuple):
    """How often each term occurs in each article that has it, in the order of the terms."""

    terms: UInt32[np.ndarray, " postings"]
    articles: Int[np.ndarray, " postings"]
    counts: Int[np.ndarray, " postings"]
    lengths: Int[np.ndarray, " articles"]  # in words

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        terms, counts, lengths = zip(*map(_counted, texts), strict=True)
        articles = np.arange(len(terms), dtype=np.uint16).repeat(list(map(len, terms)))
        order = np.argsort(joined := np.concatenate(terms))
        return cls(joined[order], articles[order], np.concatenate(counts)[order], np.array(lengths))

    def matches(self, terms: Terms) -> Postings:
        terms = np.unique(terms)
        firsts = self.terms.searchsorted(terms)
        holders = self.terms.searchsorted(terms, "right") - firsts
        postings, rarities = concatenated_ranges(firsts, holders), self._idf(holders) / self._idf(1)
        return Postings(self.articles[postings], self.counts[postings], rarities.repeat(holders))

    def has_all(self, terms: Terms) -> bool:
        """Whether each of the terms is in some article."""
        return bool(
            (self.terms.searchsorted(terms) < self.terms.searchsorted(terms, "right")).all()
        )

    def bm25(self, terms: Terms) -> Float[np.ndarray, " articles"]:
        """Each article's score. A term adds at most 1, whatever the size of the library."""
        articles, counts, rarities = self.matches(terms)
        relative = self.lengths / max(self.lengths.mean(), 1)
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * relative)
        return self.summed(articles, rarities * counts / (counts + damping[articles]))

    def summed(
        self, articles: Int[np.ndarray, " matches"], gains: Float[np.ndarray, " matches"] | None
    ) -> Float[np.ndarray, " articles"]:
        return np.bincount(articles, gains, len(self.lengths)).astype(float)

    def _idf(self, holders: Int[np.ndarray, " terms"] | int) -> Float[np.ndarray, " terms"]:
        return np.log((len(self.lengths) + 1) / (holders + 0.5))


def _counted(text: str) -> tuple[Terms, Int[np.ndarray, " terms"], int]:
    """An article's terms, how often it has each, and its length."""
    stems = stems_of(words_in(text))
    title = [stems[:_TITLE_WORDS]] * (_TITLE_WEIGHT - 1)
    every = np.concatenate([x for part in (stems, *title) for x in (part, pairs_of(part))])
    terms, counts = np.unique(every, return_counts=True)
    return terms, counts.clip(max=255).astype(np.uint8), len(stems)


@functools.lru_cache(maxsize=200_000)
def _hashed_stem(word: str) -> int:
    # A stemmer is not safe in threads, and costs little to make.
    return zlib.crc32(Stemmer.Stemmer("english", 0).stemWord(word).encode())
