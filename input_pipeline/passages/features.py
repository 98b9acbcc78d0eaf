"""Describes each sentence of a document by how it bears on a conversation.

Turns are given newest first, so that the odd ones are those of the speaker who is to reply.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Float, Int

from input_pipeline.passages.bm25 import Bm25, pairs_of, query_of, words_of

TURNS = 12  # how many of the latest turns count
_RECENT = 4  # how many of those have features of their own
_CANDIDATES = 128
_STEM_LETTERS = 5
_COMMON_STEMS = 2000
_OFFSETS = np.arange(-12, 13)
# Views of a sentence's surroundings: single sentences, then all before it and all after it.
_KERNELS = np.array(
    [offset == _OFFSETS for offset in (0, -1, -2, 1)]
    + [(np.sign(_OFFSETS) == side) * 0.8 ** abs(_OFFSETS) for side in (-1, 1)]
)
_ENDINGS = [tuple(marks) for marks in (".。", "?？؟", ":：", ",;，；")]


def stem_weights(turns: Iterable[str]) -> dict[str, float]:
    """The IDF of the commonest stems of some turns, as a share of that of a rare one."""
    bags = [dict.fromkeys(_stems(turn)) for turn in turns]
    common = Counter(itertools.chain.from_iterable(bags)).most_common(_COMMON_STEMS)
    return {stem: 1 - math.log(n) / math.log(len(bags) + 1) for stem, n in common if n > 1}


class Features:
    """An index of one document's sentences, which describes them for any conversation."""

    def __init__(self, sentences: list[str], weights: Mapping[str, float]) -> None:
        stems = list(map(_stems, sentences))
        self._weights, self._stems, self._pairs = weights, Bm25(stems), Bm25(map(pairs_of, stems))
        self._masses = np.array([sum(self._query(each).values()) for each in stems])
        self._match = functools.lru_cache(2 * TURNS)(self._match_anew)
        place, forms = np.arange(len(stems)), np.array(list(map(_form, sentences))).T
        neighbours = [np.roll(forms, shift, axis=1) for shift in (-1, 1)]
        self._fixed = np.vstack(
            [place / len(place), np.log1p(place), place == 0, forms, *neighbours]
        )

    def bm25(self, turns: list[str]) -> Float[np.ndarray, " sentences"]:
        return self._stems.scores(query_of(map(_stems, turns)))

    def likeness(self, reply: str) -> Float[np.ndarray, " sentences"]:
        """The F1 of each sentence with a reply, in which common stems count for little."""
        return self._match(reply)[2]

    def candidates(self, turns: list[str]) -> Int[np.ndarray, " candidates"]:
        """The sentences worth ranking: in a long document, those at or near the best by BM25."""
        if len(self._masses) <= _CANDIDATES:
            return np.arange(len(self._masses))
        near = np.convolve(self.bm25(turns), 0.7 ** abs(_OFFSETS), "same")
        return np.sort(np.argsort(-near, kind="stable")[:_CANDIDATES])

    def describe(
        self, turns: list[str], candidates: Int[np.ndarray, " candidates"]
    ) -> Float[np.ndarray, "candidates features"]:
        turns = turns + [""] * (_RECENT - len(turns))
        matches = np.array([self._match(turn) for turn in turns])
        recent, (asked, said) = matches[:_RECENT], (matches[n::2, 2].max(0) for n in (2, 1))
        best = recent.max(2, keepdims=True)
        relative = recent / (best + 1e-6)
        # Where in the document each turn was, as a distribution over its sentences.
        place = relative[:, 0] ** 4 + relative[:, 2] ** 4
        place /= place.sum(1, keepdims=True) + 1e-6
        signals = np.vstack([relative[:, 0], place, recent[0, 1:], recent[1, 2], said])
        around = candidates + _OFFSETS[:, None]
        inside = (around >= 0) & (around < len(said))
        distance = candidates - place.argmax(1)[:, None]
        context = np.concatenate([np.log1p(best).ravel(), _form(turns[0]), _form(turns[1])])
        groups = [
            _KERNELS @ (signals.take(around, axis=1, mode="clip") * inside),
            np.log1p(recent[..., candidates]),
            np.log1p(abs(distance)),
            np.sign(distance),
            asked[candidates],
            self._fixed[:, candidates],
            context.repeat(len(candidates)),
        ]
        return np.vstack([group.reshape(-1, len(candidates)) for group in groups], dtype="f").T

    def _match_anew(self, turn: str) -> Float[np.ndarray, "3 sentences"]:
        """How a turn matches each sentence: BM25 of stems, BM25 of their pairs, and F1."""
        stems = _stems(turn)
        query = self._query(stems)
        f1 = 2 * self._stems.overlaps(query) / (self._masses + sum(query.values()) + 1)
        pairs = self._pairs.scores(dict.fromkeys(pairs_of(stems), 1))
        return np.array([self._stems.scores(query), pairs, f1])

    def _query(self, stems: list[str]) -> dict[str, float]:
        return {stem: self._weights.get(stem, 1) for stem in stems}


def _stems(text: str) -> list[str]:
    """The start of each word, which stands for its stem in any language."""
    return [word[:_STEM_LETTERS] for word in words_of(text)]


def _form(text: str) -> list[float]:
    """A text's length, whether it starts in lower case, and how it ends."""
    return [math.log1p(len(words_of(text))), text[:1].islower(), *map(text.endswith, _ENDINGS)]
