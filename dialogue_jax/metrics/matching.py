"""Counts the n-grams that replies share with their references, many replies at once."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from dialogue_jax.metrics.words import Words
from input_pipeline.tokens.ragged import Ragged

Texts = Sequence[Sequence[str]]  # each reply and then its references, of which all have as many
_CHARACTERS_AT_ONCE = 100_000  # so that the arrays stay in the processor's cache


class Matches(NamedTuple):
    """Counts of n-grams of each order. One matches at most as often as a reference has it."""

    ours: Int[np.ndarray, "replies 1 orders"]
    theirs: Int[np.ndarray, "replies references orders"]
    shared: Int[np.ndarray, "replies references orders"]
    shared_with_any: Int[np.ndarray, "replies orders"]


def word_matches(texts: Texts, split: Callable[[str], Words], orders: int) -> Matches:
    """Matches the word n-grams of each reply with those of its references."""

    def encode(flat: Iterable[str]) -> Ragged:
        number = defaultdict[str, int](itertools.count().__next__).__getitem__
        return Ragged.of((map(number, split(text)) for text in flat), "i")

    return _in_parts(texts, encode, orders)


def character_matches(texts: Texts, orders: int) -> Matches:
    """The matches of the characters in lower case, without white space."""

    def encode(flat: Iterable[str]) -> Ragged:
        joined = ["".join(text.lower().split()) for text in flat]
        codes = np.frombuffer("".join(joined).encode("utf-32-le", "surrogatepass"), "<i4")
        return Ragged(codes, np.cumsum([0, *map(len, joined)]))

    return _in_parts(texts, encode, orders)


def _in_parts(texts: Texts, encode: Callable[[Iterable[str]], Ragged], orders: int) -> Matches:
    parts = np.cumsum([sum(map(len, group)) for group in texts]) // _CHARACTERS_AT_ONCE
    bounds = itertools.pairwise([0, *np.flatnonzero(np.diff(parts)) + 1, len(texts)])
    encoded = (encode(itertools.chain.from_iterable(texts[start:stop])) for start, stop in bounds)
    found = [_matches(sequences, len(texts[0]), orders) for sequences in encoded]
    return Matches(*map(np.concatenate, zip(*found, strict=True)))


def _matches(sequences: Ragged, sides: int, orders: int) -> Matches:
    """Numbers each reply's n-grams, and extends by one token those that the reply has."""
    totals = (sequences.lengths.reshape(-1, sides, 1) - np.arange(orders)).clip(0)
    shared = np.zeros((len(totals), sides, orders), int)  # with any reference, then with each
    owners = np.arange(len(sequences)).repeat(sequences.lengths)
    ends, side = sequences.offsets[1:][owners], owners % sides
    places, grams, replies = np.arange(len(owners)), owners // sides, np.arange(len(totals))
    base = int(sequences.values.max(initial=0)) + 1
    for n in range(orders):
        fits = places + n < ends[places]
        places = places[fits]
        keys = grams[fits] * base + sequences.values[places + n]
        ours = np.unique(keys[side[places] == 0])
        if not len(ours):
            break
        grams, replies = np.searchsorted(ours[:-1], keys), replies[ours // base]
        is_ours = ours[grams] == keys
        places, grams = places[is_ours], grams[is_ours]
        counts = np.bincount(side[places] * len(ours) + grams, minlength=sides * len(ours))
        reply, *references = counts.reshape(sides, -1)
        common = np.minimum(reply, references)
        for column, found in enumerate([common.max(0), *common]):
            shared[:, column, n] = np.bincount(replies, found, len(totals))
    return Matches(totals[:, :1], totals[:, 1:], shared[:, 1:], shared[:, 0])
