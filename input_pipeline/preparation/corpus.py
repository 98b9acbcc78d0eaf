"""Prepares a corpus in cached stages: text, tokenizer, topics, tokens.

Each stage is named by the content of its inputs, so nothing is ever served stale.
"""

import logging
import random
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool

from input_pipeline import corpora
from input_pipeline.errors import require
from input_pipeline.passages.by_bm25 import over_limit
from input_pipeline.passages.ranker import Ranker, fit_ranker
from input_pipeline.preparation.limits import fitted_to
from input_pipeline.preparation.preprocessor import Preprocessor
from input_pipeline.reading.conversation import SPLITS
from input_pipeline.settings import PUBLIC_CORPORA, DataSettings, TopicSettings
from input_pipeline.storage import cache, paths
from input_pipeline.storage.cache import (
    cache_folder,
    cached,
    content_digest,
    digest,
    local_copy,
    mirrored,
)
from input_pipeline.storage.files import read_lines
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.ragged import Ragged, open_array
from input_pipeline.tokens.split import Split
from input_pipeline.tokens.tokenizer import Tokenizer, train_tokenizer
from input_pipeline.tokens.topics import Topics, fit_topics

logger = logging.getLogger(__name__)

_TOPIC_DOCUMENTS = 100_000


class PreparedCorpus:
    """A corpus as arrays in the cache, with all that is worked out from it.

    If `undivided`, a single file is all the test split. Given the `key` that the corpus once had,
    it needs its source only if it is no longer in the cache.
    """

    def __init__(self, settings: DataSettings, *, undivided: bool = False, key: str = "") -> None:
        self.settings, self._cache = settings, cache_folder(settings.dir)
        self.key = key or corpora.fingerprint(settings, undivided=undivided)

        def build(folder: Path) -> None:
            is_same = not key or key == corpora.fingerprint(settings, undivided=undivided)
            require(is_same, f"{settings.source or settings.corpus} is not what it was")
            if settings.corpus in PUBLIC_CORPORA:
                logger.info("Reading %s", settings.source or settings.corpus)
            with corpora.read(settings, folder, undivided=undivided) as splits:
                for name, conversations in splits.items():
                    Split.of(conversations).save(folder / name)

        folder = self.stage("text", build)
        self.splits = {n: Split.open(folder / n) for n in SPLITS if (folder / n).exists()}

    def split(self, name: str) -> Split:
        origin = self.settings.source or self.settings.corpus
        require(name in self.splits, f"{origin} has no {name} split, only {', '.join(self.splits)}")
        require(
            len(self.splits[name].reply_turns),
            f"the {name} split of {origin} has no conversation of two turns or more",
        )
        return self.splits[name]

    def preprocessor(
        self, topics: TopicSettings | None, tokenizer: Tokenizer | None = None
    ) -> Preprocessor:
        """A preprocessor learnt from the training split, with topics if they have settings."""
        tokenizer = tokenizer or self._tokenizer()
        learnt = self._topics(topics, tokenizer) if topics else None
        return self.with_limits_and_ranker(Preprocessor(self.settings, tokenizer, learnt))

    def with_limits_and_ranker(self, preprocessor: Preprocessor) -> Preprocessor:
        """The preprocessor, with the limits that this corpus needs, and a ranker for prompts."""
        train = self._without_passages("train", preprocessor)
        preprocessor = replace(
            preprocessor, settings=fitted_to(train.split, train.tokens, preprocessor.settings)
        )
        if not train.uses_prompt_form:
            return preprocessor
        file = self._ranking(train, preprocessor.tokenizer) / "ranker"
        if not file.exists():  # a preprocessor from an earlier run keeps the ranker that it has
            return preprocessor
        return replace(preprocessor, ranker=Ranker.from_bytes(file.read_bytes()))

    def examples(self, name: str, preprocessor: Preprocessor) -> Examples:
        """The examples of a split, each with the passages to read of its document."""
        examples = self._without_passages(name, preprocessor)

        def choose(folder: Path) -> None:
            logger.info("Choosing passages from the documents of the %s split", name)
            np.save(folder / "passages.npy", preprocessor.passages(examples))

        is_ranked = examples.uses_prompt_form and name == "train"
        if is_ranked and (self._ranking(examples, preprocessor.tokenizer) / "ranker").exists():
            chosen = self._ranking(examples, preprocessor.tokenizer)
        elif examples.uses_prompt_form or len(over_limit(examples)):
            limits, ranker = examples.limits, preprocessor.ranker and preprocessor.ranker.to_bytes()
            inputs = limits.document_tokens, limits.history_turns, limits.document_as_turn
            chosen = self.stage(
                "passages",
                choose,
                name,
                preprocessor.key,
                *inputs,
                examples.uses_prompt_form,
                ranker,
            )
        else:
            return examples
        return replace(examples, passages=open_array(chosen / "passages.npy"))

    def leaked(self, name: str, trained: Self | None = None) -> Bool[np.ndarray, " conversations"]:
        """Which conversations of a split resemble one in the training split, ours or another's."""
        trained = trained or self

        def build(folder: Path) -> None:
            from input_pipeline.preparation.leakage import leaked

            np.save(folder / "leaked.npy", leaked(self.splits[name], trained.split("train")))

        return np.load(self.stage("leakage", build, name, trained.key) / "leaked.npy")

    def _without_passages(self, name: str, preprocessor: Preprocessor) -> Examples:
        """The examples of a split, before passages are chosen for them."""
        split = self.split(name)

        def build(folder: Path) -> None:
            tokens, turn_topics = preprocessor.encode(split)
            tokens.save(folder / "tokens")
            np.save(folder / "topics.npy", turn_topics)

        folder = self.stage("tokens", build, name, preprocessor.key)
        tokens, turn_topics = Ragged.open(folder / "tokens"), open_array(folder / "topics.npy")
        return preprocessor.examples(split, split.reply_turns, tokens, turn_topics)

    def _ranking(self, train: Examples, tokenizer: Tokenizer) -> Path:
        """A folder with the passages of the training examples, and the ranker if one was learnt."""

        def build(folder: Path) -> None:
            logger.info("Learning which sentences the replies draw on")
            ranker, passages = fit_ranker(train, tokenizer)
            np.save(folder / "passages.npy", passages)
            if ranker:
                (folder / "ranker").write_bytes(ranker.to_bytes())

        return self.stage("ranker", build, tokenizer.model, train.limits.document_tokens)

    def _tokenizer(self) -> Tokenizer:
        def build(folder: Path) -> None:
            split = self.split("train")
            logger.info("Learning the vocabulary")
            (folder / "model").write_bytes(train_tokenizer(split, self.settings.vocab_size).model)

        folder = self.stage("tokenizer", build, self.settings.vocab_size)
        return Tokenizer((folder / "model").read_bytes())

    def _topics(self, settings: TopicSettings, tokenizer: Tokenizer) -> Topics:
        source = local_copy(settings.source) if settings.source else None

        def build(folder: Path) -> None:
            logger.info("Learning topics from %s", source or "the training split")
            if source:
                documents = _sample(line for _, line in read_lines(source, self.settings.encoding))
            else:
                documents = _sample(map(" ".join, self.split("train").transcripts()))
            fit_topics(documents, tokenizer, settings).save(folder / "topics.npz")

        inputs = vars(settings) | {"source": source and content_digest(source)}
        return Topics.open(self.stage("topics", build, tokenizer.model, inputs) / "topics.npz")

    def stage(self, name: str, build: Callable[[Path], object], *inputs: object) -> Path:
        """A folder that `build` fills once for this corpus and these inputs."""
        place = f"{self.settings.corpus}-{self.key}/{name}-{digest(cache.FORMAT, *inputs)}"
        if paths.is_remote(self.settings.dir):
            return mirrored(self._cache / place, build, paths.locate(self.settings.dir) / place)
        return cached(self._cache / place, build)


def _sample(documents: Iterable[str]) -> list[str]:
    """A seeded reservoir sample of the documents."""
    sample, generator = [], random.Random(0)
    for seen, document in enumerate(documents):
        if seen < _TOPIC_DOCUMENTS:
            sample.append(document)
        elif (slot := generator.randint(0, seen)) < _TOPIC_DOCUMENTS:
            sample[slot] = document
    return sample
