"""Learns from conversations, with no labels, which sentence of a document a reply will draw on.

The right sentence is taken to be the one most like the reply.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from safetensors.numpy import load, save

from input_pipeline.passages.features import TURNS, Features, stem_weights
from input_pipeline.passages.listwise import Network, averaged, fit_network
from input_pipeline.passages.selection import SPANS, spans_to_read
from input_pipeline.passages.sentences import Sentences
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.split import EMPTY
from input_pipeline.tokens.tokenizer import Tokenizer

_FOLDS = 5
_FEWEST_IN_FOLD, _MOST_EXAMPLES = 20, 5000
_TEMPERATURE = 0.07  # of the softmax that turns likeness to the reply into targets


@dataclass(frozen=True)
class Ranker:
    """A network that scores sentences, and the weights of the stems that its features use."""

    network: Network
    stem_weights: Mapping[str, float]

    def to_bytes(self) -> bytes:
        stems = np.frombuffer(" ".join(self.stem_weights).encode(), np.uint8)
        weights = np.array(list(self.stem_weights.values()))
        return save(self.network._asdict() | {"stems": stems, "weights": weights})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays = load(data)
        stems, weights = arrays.pop("stems").tobytes().decode().split(), arrays.pop("weights")
        return cls(Network(**arrays), dict(zip(stems, weights.tolist(), strict=True)))


def ranked_passages(
    examples: Examples, tokenizer: Tokenizer, ranker: Ranker | None
) -> Int[np.ndarray, "examples spans 3"]:
    """The start, stop and mark of each span to read, in the document's order, and then zeros.

    The mark is 1, 2 or 3 on a span that starts with the best, second or third sentence, else 0.
    Without a ranker, sentences are ranked by BM25.
    """
    networks = [ranker.network if ranker else None] * len(examples)
    return _passages(examples, tokenizer, ranker.stem_weights if ranker else {}, networks)


def fit_ranker(
    examples: Examples, tokenizer: Tokenizer
) -> tuple[Ranker | None, Int[np.ndarray, "examples spans 3"]]:
    """Learns a ranker, and chooses the passages of the examples that it learnt from.

    The ranker is None if the examples are too few, or if BM25 does as well.

    A network is fitted without each fold and ranks that fold, so that a model in training learns
    how far to trust the ranking of what is new. The ranker is the mean of those networks.
    """
    grounded = np.flatnonzero(examples.document != EMPTY)
    rows = np.sort(np.random.default_rng(0).permutation(grounded)[:_MOST_EXAMPLES])
    sample, folds = examples[rows], _folds(examples)
    texts = np.union1d(sample.reply, sample.split.conversations.values[sample.turn - 1])
    weights = stem_weights(map(sample.split.text, texts))
    lessons: list[list[_Lesson]] = [[] for _ in range(_FOLDS)]
    for row, _, features, turns in _indexed(sample, tokenizer, weights):
        lesson = _Lesson.of(features, turns, sample.split.text(sample.reply[row]))
        if np.ptp(lesson.likeness) > 0:
            lessons[folds[rows[row]]].append(lesson)
    if min(map(len, lessons)) >= _FEWEST_IN_FOLD:
        networks = [_fit_without(fold, lessons) for fold in range(_FOLDS)]
        if sum(each.gain(networks[fold]) for fold in range(_FOLDS) for each in lessons[fold]) > 0:
            passages = _passages(examples, tokenizer, weights, [networks[fold] for fold in folds])
            return Ranker(averaged(networks), weights), passages
    return None, ranked_passages(examples, tokenizer, None)


class _Lesson(NamedTuple):
    """The candidate sentences of one example, and how like its reply each is."""

    features: Float[np.ndarray, "candidates features"]
    likeness: Float[np.ndarray, " candidates"]
    bm25: Float[np.ndarray, " candidates"]

    @classmethod
    def of(cls, features: Features, turns: list[str], reply: str) -> Self:
        candidates = features.candidates(turns)
        likeness, bm25 = features.likeness(reply)[candidates], features.bm25(turns)[candidates]
        return cls(features.describe(turns, candidates), likeness, bm25)

    def targets(self) -> Float[np.ndarray, " candidates"]:
        """A distribution over the candidates, scaled down if even the best is unlike the reply."""
        odds = np.exp(self.likeness / _TEMPERATURE)
        return odds / odds.sum() * self.likeness.max()

    def gain(self, network: Network) -> float:
        """How much more like the reply the network's best sentence is than BM25's."""
        best = network.scores(self.features).argmax()
        return self.likeness[best] - self.likeness[self.bm25.argmax()]


def _fit_without(fold: int, lessons: list[list[_Lesson]]) -> Network:
    seen = [each for other in range(_FOLDS) if other != fold for each in lessons[other]]
    return fit_network([each.features for each in seen], [each.targets() for each in seen], fold)


def _folds(examples: Examples) -> Int[np.ndarray, " examples"]:
    """Folds of whole documents, or of whole conversations if any document is too common."""
    _, firsts, groups = np.unique(examples.conversation, return_index=True, return_inverse=True)
    documents = np.unique(examples.document[firsts], return_inverse=True)[1][groups]
    if np.bincount(documents, minlength=1).max() <= len(examples) / (2 * _FOLDS):
        groups = documents
    return groups % _FOLDS


def _passages(
    examples: Examples,
    tokenizer: Tokenizer,
    weights: Mapping[str, float],
    networks: Sequence[Network | None],
) -> Int[np.ndarray, "examples spans 3"]:
    """The passages of each example, as its own network ranks them, or BM25 if it has none."""
    passages = np.zeros((len(examples), SPANS, 3), np.int32)
    for row, sentences, features, turns in _indexed(examples, tokenizer, weights):
        if (network := networks[row]) is None:
            odds = features.bm25(turns)
        else:
            candidates, odds = features.candidates(turns), np.zeros(len(sentences.texts))
            scores = network.scores(features.describe(turns, candidates))
            odds[candidates] = np.exp(scores - scores.max())
        passages[row] = spans_to_read(sentences.bounds, odds, examples.limits.document_tokens)
    return passages


def _indexed(
    examples: Examples, tokenizer: Tokenizer, weights: Mapping[str, float]
) -> Iterator[tuple[int, Sentences, Features, list[str]]]:
    """Each example that has a document: its row, that document indexed, and its earlier turns."""
    conversations, limit = examples.split.conversations, examples.limits.document_tokens
    rows = np.flatnonzero(examples.tokens.lengths[examples.document] > 1).tolist()
    document_of = examples.document.__getitem__
    for document, group in itertools.groupby(sorted(rows, key=document_of), document_of):
        sentences = Sentences.of(tokenizer.spell(examples.tokens[document][:-1]), limit)
        features = Features(sentences.texts, weights)
        for row in group:
            first = conversations.offsets[examples.conversation[row]]
            earlier = conversations.values[first : examples.turn[row]][::-1][:TURNS]
            yield row, sentences, features, list(map(examples.split.text, earlier))
