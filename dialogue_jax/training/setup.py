"""From settings to a model and its batches."""

import logging
from dataclasses import replace
from typing import NamedTuple

from dialogue_jax import registry
from dialogue_jax.model import DialogueModel
from dialogue_jax.run.folder import RunFolder, fixed_settings
from dialogue_jax.settings import Settings, TrainSettings
from dialogue_jax.training import start
from dialogue_jax.training.checks import describe_limits, require_fit
from dialogue_jax.training.likelihood import uncut
from input_pipeline.batching.plan import Devices, Plan
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.preparation.preprocessor import Preprocessor
from input_pipeline.storage.cache import digest
from input_pipeline.tokens.examples import Examples

logger = logging.getLogger(__name__)


class PreparedRun(NamedTuple):
    """All that a run needs before its first step."""

    settings: Settings
    data_key: str
    preprocessor: Preprocessor
    model: DialogueModel
    train: Examples
    valid: Examples | None

    @property
    def key(self) -> str:
        """A digest of all that decides what a step computes."""
        settings = self.settings
        return digest(
            fixed_settings(settings), settings.train, self.data_key, self.preprocessor.key
        )


def prepare_run(settings: Settings, run: RunFolder) -> PreparedRun:
    """Prepares the data and the model of a run, and checks that they suit each other."""
    settings, corpus, preprocessor, model = prepare(settings, run)
    train, valid = (
        corpus.examples("train", preprocessor),
        _validation_examples(corpus, preprocessor),
    )
    if not run.has_checkpoints():
        require_fit(model, train)
        describe_limits(train)
    return PreparedRun(settings, corpus.key, preprocessor, model, train, valid)


def prepare(
    settings: Settings, run: RunFolder | None = None
) -> tuple[Settings, PreparedCorpus, Preprocessor, DialogueModel]:
    """The settings with nothing left open, and the corpus, preprocessor and model of those."""
    parent, tokenizer = start.parent_of(settings, run), None
    if parent:
        settings = start.inheriting(settings, parent)
    elif settings.model.get("pretrained"):
        settings, tokenizer = start.from_pretrained(settings)
    corpus = PreparedCorpus(settings.data)
    sketch = registry.build_model(settings.model, settings.data.vocab_size)
    topics = settings.topics if "topic_words" in sketch.reads else None
    if parent is None:
        preprocessor = corpus.preprocessor(topics, tokenizer)
    elif settings.topics.source:
        preprocessor = corpus.preprocessor(topics, parent.preprocessor(settings).tokenizer)
    else:
        preprocessor = corpus.with_limits_and_ranker(parent.preprocessor(settings))
    model = registry.build_model(settings.model, len(preprocessor.tokenizer))
    return replace(settings, data=preprocessor.settings), corpus, preprocessor, model


def training_plan(
    examples: Examples, model: DialogueModel, settings: TrainSettings, devices: Devices
) -> Plan:
    """The batches of a training run."""
    if devices.total > 1 and settings.batch_size % (settings.micro_batch_count * devices.total):
        logger.warning(
            "Some of the %d devices will work on filler; make train.batch_size a multiple of %d",
            devices.total,
            settings.micro_batches * devices.total,
        )
    return Plan(
        examples,
        (*model.reads, "reply"),
        model.cost,
        micro_batch_size=settings.batch_size // settings.micro_batch_count,
        micro_batches=settings.micro_batch_count,
        max_shapes=settings.max_shapes,
        neighbours=settings.neighbours,
        devices=devices,
        seed=settings.seed,
    )


def _validation_examples(corpus: PreparedCorpus, preprocessor: Preprocessor) -> Examples | None:
    """The validation examples that do not resemble the training split, or all if none is left.

    With the others, the choice of checkpoint would reward memorising. The result is None for a
    corpus with no such split.
    """
    if "valid" not in corpus.splits:
        logger.warning("There is no valid split, so the latest checkpoint will count as the best")
        return None
    examples = uncut(corpus.examples("valid", preprocessor))
    clean = ~corpus.leaked("valid")[examples.conversation]
    if not clean.any():
        logger.warning("All of the valid split resembles the training split, so its loss flatters")
        return examples
    return examples[clean]
