"""Puts back what the tokenizer dropped from the text that a reply quotes.

That is the characters that a pretrained vocabulary lacks, and the line breaks of code and lists.
"""

import functools
import itertools
import operator
import re
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from input_pipeline.tokens.examples import NO_TURN, Examples
from input_pipeline.tokens.tokenizer import UNK, Tokenizer

_CONTEXT = 8  # tokens on each side of an unknown one, by which its original is found
_CODE = re.compile(r"```.*?```", re.DOTALL)
_ITEM = re.compile(r"\n[^\S\n]*(?=(?:[-*•]|\d{1,3}[.)])\s)")
_GAP = re.compile(r"(\s+)")
_NEAR = 200  # characters on each side of an item's start, in which its neighbours are looked for


def text_of(reply: Int[np.ndarray, " steps"], example: Examples, tokenizer: Tokenizer) -> str:
    """The text of a reply to one example."""
    text = tokenizer.decode(reply, quoted_unknowns(reply, example, tokenizer)).strip()
    if tokenizer.keeps_line_breaks:
        return text
    return with_line_breaks(text, example.split.text(example.document[0]))


def settled_text(reply: Int[np.ndarray, " steps"], example: Examples, tokenizer: Tokenizer) -> str:
    """The start of an unfinished reply's text, as far as later tokens cannot change it."""
    known = reply[np.cumsum(reply == UNK) == 0]  # what UNK stands for depends on what follows it
    # The last word may go on, and it helps to decide the gap before the one that it follows.
    return "".join(_GAP.split(text_of(known, example, tokenizer))[:-4])


def unknown_texts(example: Examples, tokenizer: Tokenizer) -> dict[int, str]:
    """What each UNK in an example's turns and document stands for, by its place among tokens."""
    texts: dict[int, str] = {}
    for number in {*example.history[0].tolist(), example.document[0]} - {NO_TURN}:
        places = example.tokens.offsets[number] + np.flatnonzero(example.tokens[number] == UNK)
        if len(places):
            unknown = tokenizer.unknown_in(example.split.text(number))
            texts |= zip(places.tolist(), unknown, strict=True)
    return texts


def quoted_unknowns(
    reply: Int[np.ndarray, " steps"], example: Examples, tokenizer: Tokenizer
) -> list[str]:
    """For each UNK of a reply, the text of the one that was read among the most alike tokens.

    This is the replacement of Luong et al. (2015), with the context in place of an alignment.
    """
    if UNK not in reply:
        return []
    values, texts = example.tokens.values, unknown_texts(example, tokenizer)
    read = [place for place in example.places_read().tolist() if place in texts]

    def agreement(ours: int, theirs: int) -> int:
        sides = zip(_sides(reply, ours), _sides(values, theirs), strict=True)
        return sum(_shared_start(*pair) for pair in sides)

    return [
        texts[max(read, key=lambda theirs: agreement(ours, theirs))] if read else ""
        for ours in np.flatnonzero(reply == UNK).tolist()
    ]


def with_line_breaks(reply: str, document: str) -> str:
    """Where a reply quotes a list or fenced code, it gets the document's own white space."""
    gaps = _telling_gaps(document)
    if not gaps:
        return reply
    restored = [
        next((gaps[context] for context in contexts if context in gaps), gap)
        for gap, contexts in _gaps(reply)
    ]
    words = _GAP.split(reply)[::2]
    return "".join(word + gap for word, gap in itertools.zip_longest(words, restored, fillvalue=""))


@functools.lru_cache(maxsize=32)  # a stream asks again every few tokens
def _telling_gaps(document: str) -> dict[tuple[str, ...], str]:
    """The gaps in a document's code and lists that are not one space, by the words around them."""
    stretches = [code[0] for code in _CODE.finditer(document)]
    stretches += [_round_item(document, item) for item in _ITEM.finditer(document)]
    return {
        context: gap
        for stretch in reversed(stretches)
        for gap, contexts in _gaps(stretch)
        for context in contexts
        if gap != " "
    }


def _sides(ids: Int[np.ndarray, " tokens"], place: int) -> tuple[list[int], list[int]]:
    """The tokens before and after a place, the nearest first."""
    before, after = ids[max(place - _CONTEXT, 0) : place], ids[place + 1 : place + 1 + _CONTEXT]
    return before[::-1].tolist(), after.tolist()


def _shared_start(ours: list[int], theirs: list[int]) -> int:
    """The number of tokens with which both begin."""
    return len(list(itertools.takewhile(bool, map(operator.eq, ours, theirs))))


def _round_item(document: str, item: re.Match) -> str:
    """The line break before an item of a list, with two words on each side."""
    before = document[max(item.start() - _NEAR, 0) : item.start()].split()[-2:]
    after = document[item.end() : item.end() + _NEAR].split()[:2]
    return " ".join(before) + item[0] + " ".join(after)


def _gaps(text: str) -> Iterator[tuple[str, list[tuple[str, ...]]]]:
    """Each gap between words, and the two runs of three words by which it can be recognised."""
    parts = _GAP.split(text.replace("\r\n", "\n"))
    words = ["", *parts[::2], ""]
    for n, gap in enumerate(parts[1::2]):
        earlier, before, after, later = words[n : n + 4]
        yield gap, [(before, " ", after, later), (earlier, before, " ", after)]
