"""Systems that learn nothing. A model that does not beat them has shown nothing."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from dialogue_jax.metrics.grounding import RECENT_TURNS
from dialogue_jax.metrics.scores import Reference
from dialogue_jax.training.likelihood import reply_ids, reply_tokens, unigram
from input_pipeline.passages.bm25 import Bm25, query_of, words_of
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.split import Split

_SIMILARITIES_AT_ONCE = 20_000_000
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n|(?<=[。！？])")
_LONGEST_QUOTE = 1000  # characters


def echo(split: Split) -> list[str]:
    """The last turn again, for each example."""
    return _turns(split, split.reply_turns - 1)


def retrieval(
    corpus: PreparedCorpus, name: str, trained: PreparedCorpus | None = None
) -> list[str]:
    """The reply to the nearest training turn, within the same document if training has it.

    The training split is that of `trained`, or else the corpus's own.
    """
    trained = trained or corpus
    train = trained.split("train")

    def build(folder: Path) -> None:
        np.save(folder / "nearest.npy", _nearest(corpus.split(name), train))

    nearest = np.load(corpus.stage("retrieval", build, name, trained.key) / "nearest.npy")
    return _turns(train, train.reply_turns[nearest])


def quote(references: Sequence[Reference]) -> list[str]:
    """The sentence of each document that BM25 finds nearest the latest turns, or else an echo."""

    @functools.lru_cache(256)
    def indexed(document: str) -> tuple[list[str], Bm25]:
        parts = _SENTENCE_BREAK.split(document)
        sentences = [part.strip()[:_LONGEST_QUOTE] for part in parts if part.strip()]
        return sentences, Bm25(map(words_of, sentences))

    def best(document: str, turns: Sequence[str]) -> str:
        sentences, index = indexed(document)
        query = query_of(map(words_of, reversed(turns[-RECENT_TURNS:])))
        return sentences[index.scores(query).argmax()]

    return [best(x.document, x.turns) if x.document.strip() else x.turns[-1] for x in references]


def unigram_losses(
    train: Examples, examples: Examples, vocab_size: int
) -> Float[np.ndarray, " examples"]:
    """The loss of each reply under a model that knows only how frequent each piece is."""
    losses, lengths = -unigram(train, vocab_size)[reply_ids(examples)], reply_tokens(examples)
    return np.add.reduceat(losses, lengths.cumsum() - lengths)


def _nearest(split: Split, train: Split) -> Int[np.ndarray, " examples"]:
    """The nearest training example to each of a split's, by the TF-IDF of words and word pairs."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(
        ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]|^$", dtype=np.float32
    )
    keys, queries = vectorizer.fit_transform(echo(train)), vectorizer.transform(echo(split))
    by_document = _by_document(train)
    searches: dict[str | None, list[int]] = {}
    for document, rows in _by_document(split).items():
        searches.setdefault(document if document in by_document else None, []).extend(rows)

    nearest = np.zeros(queries.shape[0], int)
    for known, rows in searches.items():
        candidates = np.arange(keys.shape[0]) if known is None else np.array(by_document[known])
        index, size = keys[candidates].T.tocsr(), max(_SIMILARITIES_AT_ONCE // len(candidates), 1)
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            nearest[chunk] = candidates[(queries[chunk] @ index).toarray().argmax(1)]
    return nearest


def _by_document(split: Split) -> dict[str, list[int]]:
    rows: dict[int, list[int]] = {}
    for row, document in enumerate(split.documents[split.reply_turns].tolist()):
        rows.setdefault(document, []).append(row)
    return {split.text(document): found for document, found in rows.items()}


def _turns(split: Split, turns: np.ndarray) -> list[str]:
    return [split.text(number) for number in split.conversations.values[turns].tolist()]
