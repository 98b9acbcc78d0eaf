"""Chooses what a model reads of a document that is over its limit.

A passage is a run of whole sentences. Sentences are scored against the latest turns with BM25,
and a passage scores by its sentences, the first ones most, since those that follow a match often
speak of it as "it".
"""

import itertools
import math
import re

import numpy as np
from jaxtyping import Int

from input_pipeline.passages.bm25 import Bm25, query_of, words_of
from input_pipeline.tokens.examples import NO_TURN, Examples
from input_pipeline.tokens.tokenizer import Tokenizer

PASSAGE_TOKENS = 128
_MAX_SENTENCES = 100_000
_SENTENCE_END = re.compile(r"""[.!?]["')\]]*(?=\s)|\n|。|！|？""".encode())
_LATER_SENTENCE = 0.85  # what a sentence weighs beside the one before it


def over_limit(examples: Examples) -> Int[np.ndarray, " long"]:
    """The rows of the examples whose documents are too long to be read whole."""
    tokens = examples.tokens.lengths[examples.document] - 1
    return np.flatnonzero(tokens > examples.limits.document_tokens)


def choose_passages(
    examples: Examples, tokenizer: Tokenizer
) -> Int[np.ndarray, "examples count 2"]:
    """The start and stop of each example's passages, in the document's order.

    A document that fits the limit is one passage.
    """
    limit, long = examples.limits.document_tokens, over_limit(examples)
    count = math.ceil(limit / PASSAGE_TOKENS) if len(long) else 1
    passages = np.zeros((len(examples), count, 2), np.int32)
    passages[:, 0, 1] = limit
    indexed = None
    for row in long[np.argsort(examples.document[long], kind="stable")]:
        if examples.document[row] != indexed:
            indexed = examples.document[row]
            index = _Index(tokenizer.spell(examples.tokens[indexed][:-1]), limit // count)
        turns = [examples.split.text(turn) for turn in examples.history[row] if turn != NO_TURN]
        best = index.best(turns, count)
        passages[row, : len(best)] = best
    return passages


class _Index:
    """A BM25 index of one document, which is given as the bytes of each token."""

    def __init__(self, pieces: list[bytes], passage_tokens: int) -> None:
        text, offsets = b"".join(pieces), np.cumsum([0, *map(len, pieces)])
        ends = np.searchsorted(offsets, [found.end() for found in _SENTENCE_END.finditer(text)])
        # Far more sentences than any prose has are joined, to bound the work.
        whole = np.unique([0, *ends[:: len(ends) // _MAX_SENTENCES + 1], len(pieces)]).tolist()
        cuts = (range(*pair, passage_tokens) for pair in itertools.pairwise(whole))
        self._bounds = np.array([*itertools.chain.from_iterable(cuts), len(pieces)])
        # The passage that starts at each sentence stops before this one.
        self._stops = np.searchsorted(self._bounds, self._bounds[:-1] + passage_tokens, "right") - 1

        spans = itertools.pairwise(offsets[self._bounds].tolist())
        self._bm25 = Bm25(words_of(text[start:end].decode(errors="ignore")) for start, end in spans)

    def best(self, turns: list[str], count: int) -> list[tuple[int, int]]:
        """The start and stop of the passages that best match the turns, with no overlap.

        With nothing to go by, they are the document's start.
        """
        by_sentence = self._bm25.scores(query_of(map(words_of, turns)))
        starts = np.arange(len(self._stops))
        scores = np.zeros(len(starts))
        for later in range((self._stops - starts).max()):
            inside = starts + later < self._stops
            scores[inside] += _LATER_SENTENCE**later * by_sentence[starts[inside] + later]
        chosen: list[tuple[int, int]] = []
        while len(chosen) < count and scores.max() >= 0:
            start = scores.argmax()
            chosen.append((self._bounds[start], self._bounds[self._stops[start]]))
            scores[(self._stops > start) & (starts < self._stops[start])] = -1
        return sorted(chosen)
