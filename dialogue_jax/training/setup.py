"""From settings to a model and its batches."""

import logging
from dataclasses import replace
from typing import NamedTuple

from dialogue_jax import registry
from dialogue_jax.config import flatten
from dialogue_jax.likelihood import uncut
from dialogue_jax.model import DialogueModel
from dialogue_jax.run.folder import RunFolder, differences, fixed_settings
from dialogue_jax.settings import Settings, TrainSettings
from input_pipeline.cache import digest
from input_pipeline.encoder import Encoder
from input_pipeline.errors import require
from input_pipeline.examples import Examples
from input_pipeline.plan import Devices, Plan
from input_pipeline.prepare import PreparedCorpus

logger = logging.getLogger(__name__)


class Job(NamedTuple):
    settings: Settings
    data_key: str
    encoder: Encoder
    model: DialogueModel
    train: Examples
    valid: Examples | None

    @property
    def key(self) -> str:
        """Of all that decides what a step computes."""
        settings = self.settings
        return digest(fixed_settings(settings), settings.train, self.data_key, self.encoder.key)


def prepare_job(settings: Settings, run: RunFolder) -> Job:
    parent = None
    if settings.init_from:
        parent = run if run.has_checkpoints() else RunFolder(settings.init_from)  # that may be gone
        settings = _inheriting(settings, parent)
    corpus = PreparedCorpus(settings.data)
    encoder, model = prepare(settings, corpus, parent)
    train, valid = corpus.examples("train", encoder), _validation_examples(corpus, encoder)
    return Job(settings, corpus.key, encoder, model, train, valid)


def prepare(
    settings: Settings, corpus: PreparedCorpus, parent: RunFolder | None = None
) -> tuple[Encoder, DialogueModel]:
    """A parent gives its tokenizer, and its topics unless there is a source for new ones."""
    reads = registry.build_model(settings.model, settings.data.vocab_size).reads
    topics = settings.topics if "topic_words" in reads else None
    if parent is None:
        encoder = corpus.encoder(topics)
    else:
        encoder = parent.encoder(settings)
        if settings.topics.source:
            encoder = corpus.encoder(topics, encoder.tokenizer)
    return encoder, registry.build_model(settings.model, len(encoder.tokenizer))


def training_plan(
    examples: Examples, model: DialogueModel, settings: TrainSettings, devices: Devices
) -> Plan:
    if devices.total > 1 and settings.batch_size % (settings.parts * devices.total):
        logger.warning(
            "Some of the %d devices will work on filler; make train.batch_size a multiple of %d",
            devices.total,
            settings.micro_batches * devices.total,
        )
    return Plan(
        examples,
        (*model.reads, "reply"),
        model.cost,
        micro_batch_size=settings.batch_size // settings.parts,
        micro_batches=settings.parts,
        max_shapes=settings.max_shapes,
        neighbours=settings.neighbours,
        devices=devices,
        seed=settings.seed,
    )


def _inheriting(settings: Settings, parent: RunFolder) -> Settings:
    """A model that has only seen lower case goes on seeing it."""
    theirs = parent.settings()
    models = (registry.with_defaults(x.model) | {"dropout": 0} for x in (theirs, settings))
    old, new = (flatten({"model": model}) for model in models)
    require(old == new, f"{parent.path} holds another kind of model ({differences(old, new)})")
    lower = settings.data.lower or theirs.data.lower_case
    return replace(settings, data=replace(settings.data, lower=lower))


def _validation_examples(corpus: PreparedCorpus, encoder: Encoder) -> Examples | None:
    """The clean ones, or the choice of checkpoint would reward memorising."""
    if "valid" not in corpus.splits:
        logger.warning("There is no valid split, so the latest checkpoint will count as the best")
        return None
    examples = uncut(corpus.examples("valid", encoder))
    clean = ~corpus.leaked("valid")[examples.conversation]
    if not clean.any():
        logger.warning("All of the valid split resembles the training split, so its loss flatters")
        return examples
    return examples[clean]
