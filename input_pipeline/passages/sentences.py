"""Divides a document into sentences, by its words and punctuation and never by its line breaks."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int

_SHORTEST, _LONGEST = 4, 64  # in tokens
_SPACE, _COMMA, _CAPITAL, _STOP = range(1, 5)  # the kinds of break, from weak to strong
_BREAKS = {
    _SPACE: re.compile(r"\S(?=\s)"),
    _COMMA: re.compile(r",(?=\s)|[，、،]"),
    # A lone letter before a full stop is an initial, or ends an abbreviation such as "e.g."
    _STOP: re.compile(r"""((?<!\b[^\W\d])\.|[!?:;؟।])["')\]”’]*(?=\s)|[。！？：；]"""),
}
_WORD_PAIR = re.compile(r"(?<=\S)\s+(\w+)(?=\s+(\w))")


class Sentences(NamedTuple):
    """A document's sentences. A heading, an item of a list or a part of a long sentence is one."""

    bounds: Int[np.ndarray, " sentences+1"]  # in tokens
    texts: list[str]

    @classmethod
    def of(cls, pieces: list[bytes], limit: int) -> Self:
        """The sentences of the tokens that `pieces` spell, none of more than `limit` tokens."""
        text, offsets = _decoded(pieces)
        breaks = np.zeros(len(offsets), int)
        for kind, places in _breaks(text):
            at = np.searchsorted(offsets, np.fromiter(places, int))
            breaks[at] = np.maximum(breaks[at], kind)
        bounds = np.array([0, *_ends(breaks, min(limit, _LONGEST))])
        spans = itertools.pairwise(offsets[bounds].tolist())
        return cls(bounds, [text[start:stop].strip() for start, stop in spans])


def _decoded(pieces: list[bytes]) -> tuple[str, Int[np.ndarray, " pieces+1"]]:
    """The text that the pieces spell, and how many characters come before each."""
    utf8 = b"".join(pieces)
    is_first_byte = np.frombuffer(utf8, np.uint8) & 0xC0 != 0x80
    characters = np.append(0, is_first_byte.cumsum())
    return utf8.decode(errors="replace"), characters[np.cumsum([0, *map(len, pieces)])]


def _breaks(text: str) -> Iterator[tuple[int, Iterable[int]]]:
    for kind, pattern in _BREAKS.items():
        yield kind, (found.end() for found in pattern.finditer(text))
    # Headings and lists have no full stops. What follows one starts with a capital, on a word
    # that is no name: the document more often has it in lower case.
    uses = Counter(re.findall(r"\w+", text))
    capitals = (found for found in _WORD_PAIR.finditer(text) if found[2].islower())
    yield _CAPITAL, (found.start() for found in capitals if uses[found[1].lower()] > uses[found[1]])


def _ends(breaks: Int[np.ndarray, " tokens+1"], longest: int) -> Iterator[int]:
    """Ends each sentence at the first strong break, or else at the last of the best in reach."""
    start, total = 0, len(breaks) - 1
    breaks[total] = _STOP
    while start < total:
        first = min(start + min(_SHORTEST, longest), total)
        reach = breaks[first : start + longest + 1]
        if reach.max() >= _CAPITAL:
            start = first + int((reach >= _CAPITAL).argmax())
        else:
            start = first + len(reach) - 1 - int(reach[::-1].argmax())
        yield start
