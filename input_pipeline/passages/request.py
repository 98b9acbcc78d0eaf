"""Conversations that await a reply, and the passages that a model reads for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from input_pipeline.passages.bm25 import Bm25, pairs_of, query_of, words_of
from input_pipeline.reading.conversation import Conversation
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.tokenizer import Tokenizer

_CUT = "…"


class Passage(NamedTuple):
    """A stretch of a document, in the document's own characters."""

    text: str
    document: str | None  # the name of its file, if it came from one


class Grounded(NamedTuple):
    """A conversation with the document that it is to be answered from, if there is one."""

    conversation: Conversation
    document_name: str | None = None
    is_off_topic: bool = False  # a library was searched, and nothing in it bears on the question


class Request(NamedTuple):
    """One conversation that awaits a reply, as it was given and as a model reads it."""

    grounded: Grounded
    example: Examples

    @property
    def turns(self) -> tuple[str, ...]:
        return tuple(turn.text for turn in self.grounded.conversation.turns)

    def passages(self, tokenizer: Tokenizer, reply: str = "") -> tuple[Passage, ...]:
        """What is read of the document: first what the reply quotes, then by mark, then by BM25."""
        example, document = self.example, self.grounded.conversation.document
        if not document:
            return ()
        places = np.array(tokenizer.places(example.split.text(example.document[0])), int)
        if example.limits.lower_case and not document.isascii():  # "İ" is two in lower case
            places = np.searchsorted(np.cumsum([0, *(len(c.lower()) for c in document)]), places)
        spans = [[0, example.limits.turn_tokens]]
        if not example.limits.document_as_turn:
            spans = example.passages[0].tolist()
        marked = [
            (text, mark[0] if any(mark) else np.inf)
            for start, stop, *mark in spans
            if len(read := places[start:stop])
            if (text := _excerpt(document, int(read[0, 0]), int(read[-1, 1])))
        ]
        if not marked:
            return ()
        texts, marks = zip(*marked, strict=True)
        words, said = list(map(words_of, texts)), set(pairs_of(words_of(reply)))
        scores = Bm25(words).scores(query_of(map(words_of, self.turns[::-1])))
        quoted = np.array([len(said.intersection(pairs_of(each))) for each in words])
        order = np.lexsort((-scores, marks, -quoted))
        return tuple(Passage(texts[n], self.grounded.document_name) for n in order)


@dataclass(frozen=True)
class Requests:
    """Several requests, whose `examples` a model can take as one batch."""

    grounded: Sequence[Grounded]
    examples: Examples

    def __iter__(self) -> Iterator[Request]:
        return (Request(each, self.examples[[row]]) for row, each in enumerate(self.grounded))


def _excerpt(document: str, start: int, stop: int) -> str:
    """A stretch of a document, with a mark at an end that falls inside a word."""

    def mark(place: int) -> str:
        return _CUT * (0 < place < len(document) and document[place - 1 : place + 1].isalnum())

    text = document[start:stop].strip()
    return text and mark(start) + text + mark(stop)
