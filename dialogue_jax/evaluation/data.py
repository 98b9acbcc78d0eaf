"""The data that a run is scored on, and the data that it was trained on."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Int

from dialogue_jax.config import Changes
from dialogue_jax.metrics.scores import Reference
from dialogue_jax.run.folder import RunFolder
from dialogue_jax.run.record import TrainingData
from input_pipeline import corpora
from input_pipeline.errors import InputError
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.settings import DataSettings
from input_pipeline.tokens.split import Split

logger = logging.getLogger(__name__)

_KEPT_TURNS = 50  # before a reference; all of them would grow with the square of a conversation


def scored_corpus(run: RunFolder, settings: DataSettings, overrides: Changes) -> PreparedCorpus:
    """The run's own corpus, or the one given in its place, of which a single file is all test."""
    is_own = corpora.fingerprint(settings) == run.record().data_key
    is_given = "data.source" in overrides
    if not is_own and not is_given:
        logger.warning("The data has changed since the run was trained on it")
    return PreparedCorpus(settings, undivided=is_given and not is_own)


@dataclass(frozen=True)
class SeenCorpora:
    """The corpora that a run was trained on, as far as they can still be found."""

    own: PreparedCorpus | None
    every: list[PreparedCorpus] | None  # with those of the runs it started from; None if any is not

    @classmethod
    def of(cls, run: RunFolder, scored: PreparedCorpus) -> Self:
        """Looks for each corpus in the cache, and then where it lay in training."""

        def find(data: TrainingData) -> PreparedCorpus | None:
            if data.key == scored.key:
                return scored
            try:
                return PreparedCorpus(replace(data.settings, dir=scored.settings.dir), key=data.key)
            except InputError as error:
                logger.warning("Leakage is unknown, since training data is not at hand: %s", error)
                return None

        record, inherited = run.record(), run.inherited()
        own = find(TrainingData(record.data_key, record.settings.data))
        if inherited is None:
            logger.warning("Leakage is unknown, since the run that this one started from is gone")
            return cls(own, None)
        every = [own, *map(find, inherited)]
        return cls(own, list(filter(None, every)) if all(every) else None)

    @property
    def keys(self) -> list[object]:
        return [self.own and self.own.key, self.every and [corpus.key for corpus in self.every]]

    def subsets(
        self, corpus: PreparedCorpus, split: str, references: Sequence[Reference]
    ) -> dict[str, Int[np.ndarray, " rows"]]:
        """All the references, the clean ones, and those with seen and with unseen documents.

        An empty subset is left out, and so are the last two unless both exist.
        """
        chosen = {"all": np.ones(len(references), bool)}
        if self.every:
            leaked = np.any([corpus.leaked(split, trained) for trained in self.every], axis=0)
            conversations = np.array([reference.conversation for reference in references])
            chosen["clean"] = ~leaked[conversations]
            trains = (trained.split("train") for trained in self.every)
            known = {train.text(n).lower() for train in trains for n in np.unique(train.documents)}
            documents = [reference.document for reference in references]
            is_known = {document: document.lower() in known for document in set(documents) - {""}}
            if len(set(is_known.values())) > 1:
                chosen["seen_documents"] = np.array([is_known.get(x) is True for x in documents])
                chosen["unseen_documents"] = np.array([is_known.get(x) is False for x in documents])
        return {name: np.flatnonzero(mask) for name, mask in chosen.items() if mask.any()}


def sample(split: Split, limit: int | None) -> Int[np.ndarray, " rows"]:
    """The rows of `limit` examples, from conversations drawn with a fixed seed, in their order.

    Only the last conversation that is drawn can be cut short.
    """
    conversations = conversations_of(split, split.reply_turns)
    places = np.random.default_rng(0).permutation(conversations.max() + 1)
    return np.sort(np.argsort(places[conversations], kind="stable")[:limit])


def conversations_of(split: Split, turns: Int[np.ndarray, " turns"]) -> Int[np.ndarray, " turns"]:
    """The number of the conversation that each turn is in."""
    return np.searchsorted(split.conversations.offsets, turns, side="right") - 1


def references_of(split: Split, rows: Int[np.ndarray, " rows"]) -> list[Reference]:
    """The true replies of some examples, whole and uncut, with the turns before each."""
    turns, text, references = split.reply_turns[rows], functools.cache(split.text), []
    for turn, conversation in zip(turns, conversations_of(split, turns).tolist(), strict=True):
        start = max(turn - _KEPT_TURNS, split.conversations.offsets[conversation])
        *history, reply = map(text, split.conversations.values[start : turn + 1].tolist())
        references.append(Reference(reply, conversation, text(split.documents[turn]), history))
    return references
