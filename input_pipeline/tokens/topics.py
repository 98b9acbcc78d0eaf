"""LDA topics as plain arrays: each topic's words, and what assigns a topic to a history."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from jaxtyping import Float, Int, Shaped

from input_pipeline.errors import require
from input_pipeline.settings import TopicSettings
from input_pipeline.tokens.tokenizer import Tokenizer

_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W\d_\u4e00-\u9fff]{2,}")  # an ideograph is a word
_MAX_WORDS = 30_000
_LONGEST_WORD = 30
_DOCUMENTS_PER_TOPIC = 20
_TOPIC_WORD_PRIOR = 0.01


def words_of(text: str) -> list[str]:
    """The words of a text as the topic model counts them, in lower case."""
    return [word for word in _WORD.findall(text.lower()) if len(word) <= _LONGEST_WORD]


@dataclass(frozen=True)
class Topics:
    """A fitted LDA model, with the pieces of each topic's words."""

    vocabulary: Shaped[np.ndarray, " words"]
    posterior: Float[np.ndarray, "words topics"]  # p(topic | word)
    pieces: Int[np.ndarray, "topics topic_words"]  # distinct ids, the likeliest first

    @classmethod
    def open(cls, file: Path | BinaryIO) -> Self:
        with np.load(file) as arrays:
            return cls(**arrays)

    def save(self, file: Path | BinaryIO) -> None:
        np.savez(file, vocabulary=self.vocabulary, posterior=self.posterior, pieces=self.pieces)

    @cached_property
    def key(self) -> str:
        """A digest of the arrays."""
        return hashlib.sha256(b"".join([self.vocabulary, self.posterior, self.pieces])).hexdigest()

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.vocabulary.tolist())}

    def assign(self, transcripts: Iterable[Sequence[str]]) -> Int[np.ndarray, " turns"]:
        """For each turn, the topic expected to have written most words of the turns before it.

        A history with no known word gets topic 0, the most common one.
        """
        topics = []
        for turns in transcripts:
            expected = np.zeros(len(self.pieces))
            for turn in turns:
                topics.append(expected.argmax())
                known = [self._rows[word] for word in words_of(turn) if word in self._rows]
                expected += self.posterior[known].sum(0)
        return np.array(topics, np.int32)


def fit_topics(documents: Sequence[str], tokenizer: Tokenizer, settings: TopicSettings) -> Topics:
    """Fits LDA to some documents.

    The numbers of topics, topic words and stop words shrink to fit a small corpus.
    """
    from sklearn.decomposition import LatentDirichletAllocation
    from sklearn.feature_extraction.text import CountVectorizer

    no_words = (
        "the text for topics has no word that is a whole piece of the vocabulary: "
        "give more text, or use the no_topic option"
    )
    require(any(map(words_of, documents)), no_words)
    vectorizer = CountVectorizer(analyzer=words_of, max_features=_MAX_WORDS)
    counts = vectorizer.fit_transform(documents)
    by_frequency = np.argsort(-counts.sum(0).A1, kind="stable")
    words = vectorizer.get_feature_names_out()[by_frequency].astype(str)
    pieces = np.array([tokenizer.whole_piece(word) or 0 for word in words.tolist()])
    require(pieces.any(), no_words)

    stop_words = min(settings.stop_words, np.count_nonzero(pieces) // 4)
    words, pieces = words[stop_words:], pieces[stop_words:]
    count = int(np.clip(len(documents) // _DOCUMENTS_PER_TOPIC, 1, settings.count))
    # Batch updates: a single online pass leaves a third of all histories on one topic.
    lda = LatentDirichletAllocation(
        n_components=count,
        doc_topic_prior=1 / count,
        topic_word_prior=_TOPIC_WORD_PRIOR,
        learning_method="batch",
        max_iter=settings.passes,
        random_state=settings.seed,
    ).fit(counts[:, by_frequency[stop_words:]])
    weights = lda.components_[np.argsort(-lda.components_.sum(1), kind="stable")]

    whole = np.flatnonzero(pieces)
    per_topic = int(np.clip(len(whole) // 4, 1, settings.words))
    likeliest = np.argsort(-weights[:, whole], kind="stable")[:, :per_topic]
    likelihood = weights / weights.sum(1, keepdims=True)
    posterior = np.ascontiguousarray((likelihood / likelihood.sum(0)).T, np.float32)
    return Topics(words, posterior, pieces[whole][likeliest].astype(np.int32))
