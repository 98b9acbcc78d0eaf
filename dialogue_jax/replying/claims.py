"""Finds the names and numbers of a reply that it cannot have taken from what it read."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

import regex

_CASED = r"[\p{Cased_Letter}\p{Mark}]"
_TERM = regex.compile(rf"(?P<number>\d+(?:[.,:]\d+)*)|{_CASED}+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_NO_CENTS = re.compile(r"(?<=\d)[.:]00$")
_SENTENCE_START = regex.compile(r"(?r)(?:^|[.!?:\n])[^\w,;]*$")
_NOT_NAMES = {"I", "A", "OK"}


def unsupported(reply: str, evidence: Iterable[str]) -> list[str]:
    """Each name and number of the reply that no text of the evidence has, as the reply wrote it."""
    known = {_normal(term[0]) for text in evidence for term in _TERM.finditer(text)}
    return list(dict.fromkeys(claim for claim in _claims(reply) if _normal(claim) not in known))


def _claims(text: str) -> Iterator[str]:
    """The numbers, and the words with a capital that the start of a sentence does not explain."""
    for term in _TERM.finditer(text):
        starts_sentence = _SENTENCE_START.match(text, endpos=term.start())
        letters = term[0][1:] if starts_sentence else term[0]
        if term["number"] or (letters != letters.lower() and term[0] not in _NOT_NAMES):
            yield term[0]


def _normal(term: str) -> str:
    """The same for "1,000.00" as for "1000", and for a word in any case."""
    term = unicodedata.normalize("NFKC", term).casefold()
    return _NO_CENTS.sub("", _THOUSANDS.sub("", term))
