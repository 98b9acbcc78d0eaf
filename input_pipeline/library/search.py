"""Follows a conversation through a library: which article it is about, and whether any will do.

Each turn adds its BM25 scores to the articles' running totals. Before each of the asker's turns,
the best article's lead is cut to a fixed amount, so that the turn can change the subject.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from input_pipeline.library import english
from input_pipeline.library.index import Index, Terms, pairs_of, stems_of, words_in

_TURNS = 24  # how many of the latest count
_TURN_CHARACTERS = 1000  # and how much of the end of each
_PAIR_WEIGHT = 0.7
_SHORT_ARTICLE = 200  # words, added to each length so that a very short one does not win
# The more text there is, the more of it matches by chance. So two limits rise with a library's
# words: the most by which an article can lead another, and the relevance that a new one needs.
_WORDS, _LEADS, _RELEVANCES = (1000, 250_000), (0.3, 1.2), (1.0, 3.7)
_RELEVANCE_TO_STAY = 1.0  # that the article under discussion needs


class Finding(NamedTuple):
    """What a search makes of a conversation so far."""

    article: int | None  # None until a turn has matched one
    is_off_topic: bool  # the newest turn asks for something that no article bears on


class _Query(NamedTuple):
    """The terms of a turn that name its subject."""

    stems: Terms
    pairs: Terms
    is_question: bool
    is_courteous: bool
    refers_back: bool

    @classmethod
    def of(cls, turn: str) -> Self:
        text = turn[-_TURN_CHARACTERS:]
        words = english.without_pleasantries(words_in(text))
        stems, named = stems_of(words), np.array(list(map(english.names_subject, words)), bool)
        pairs = pairs_of(stems)[named[:-1] | named[1:]]
        wording = english.is_question(text), english.is_courteous(words), english.refers_back(words)
        return cls(np.unique(stems[named]), pairs, *wording)

    def needs_article(self, has_article: bool) -> bool:
        """Whether the turn can be answered only from a matching article.

        A greeting or thanks needs none. Nor does "yes" or "why?", once there is an article.
        """
        if self.is_question and len(self.stems):
            return True
        return not (has_article or self.is_courteous) and bool(self.is_question or len(self.stems))


def find(index: Index, turns: Sequence[str]) -> Finding:
    """The article for the reply to some turns."""
    queries = list(map(_Query.of, turns[-_TURNS:]))
    *_, before, after = _totals(index, queries)
    newest, current = queries[-1], _best(before)
    relevance = _relevance(index, newest)
    follows_up = newest.refers_back and index.has_all(newest.stems)
    stays = current is not None and (follows_up or relevance[current] >= _RELEVANCE_TO_STAY)
    is_covered = stays or relevance.max() >= _for_size(index, _RELEVANCES)
    return Finding(_best(after), not is_covered and newest.needs_article(current is not None))


def find_in_turn(index: Index, turns: Sequence[str]) -> list[int | None]:
    """The article for each turn, found as for a reply: from the turns before it."""
    return [find(index, turns[:n]).article if n else None for n in range(len(turns))]


def find_in_hindsight(index: Index, turns: Sequence[str]) -> Iterator[int | None]:
    """The article that each turn drew on, found from itself and the turns on both sides of it."""
    for start in range(0, len(turns), _TURNS):
        queries = list(map(_Query.of, turns[start : start + _TURNS]))
        (_, *forward), (_, *backward) = _totals(index, queries), _totals(index, queries[::-1])
        yield from map(_best, np.add(forward, backward[::-1]))


def _totals(index: Index, queries: list[_Query]) -> Iterator[Float[np.ndarray, " articles"]]:
    """The articles' totals at the start, and after each turn."""
    totals, lead = np.zeros(len(index.lengths)), _for_size(index, _LEADS)
    yield totals
    for n, query in enumerate(queries):
        if (len(queries) - n) % 2:  # the asker has the last turn, and every second one before it
            totals = (totals - max(totals.max() - lead, 0)).clip(0)
        totals = totals + index.bm25(query.stems) + _PAIR_WEIGHT * index.bm25(query.pairs)
        yield totals


def _relevance(index: Index, query: _Query) -> Float[np.ndarray, " articles"]:
    """How much each article dwells on a turn's words. IDF means little among a few articles."""
    articles, counts, _ = index.matches(query.stems)
    per_thousand_words = 1000.0 * counts / (index.lengths[articles] + _SHORT_ARTICLE)
    stems = index.summed(articles, np.log1p(per_thousand_words))
    pairs = index.summed(index.matches(query.pairs).articles, None)
    # What matches by chance grows as the square root of the words. A lone word gets an allowance.
    return (stems + pairs) / np.sqrt(max(len(query.stems), 1) - 0.4)


def _for_size(index: Index, limits: tuple[float, float]) -> float:
    return float(np.interp(np.log1p(index.lengths.sum()), np.log(_WORDS), limits))


def _best(totals: Float[np.ndarray, " articles"]) -> int | None:
    return int(totals.argmax()) if totals.any() else None
