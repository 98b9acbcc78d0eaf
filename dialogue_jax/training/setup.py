"""From settings to a model and its batches."""

from dialogue_jax import registry
from dialogue_jax.model import DialogueModel
from dialogue_jax.settings import Settings, TrainSettings
from input_pipeline.encoder import Encoder
from input_pipeline.examples import Examples
from input_pipeline.plan import Plan
from input_pipeline.prepare import PreparedCorpus


def prepare(settings: Settings, corpus: PreparedCorpus) -> tuple[Encoder, DialogueModel]:
    """Topics are learnt only for a model that reads them."""
    reads = registry.build_model(settings.model, settings.data.vocab_size).reads
    encoder = corpus.encoder(settings.topics if "topic_words" in reads else None)
    return encoder, registry.build_model(settings.model, len(encoder.tokenizer))


def training_plan(
    examples: Examples, model: DialogueModel, settings: TrainSettings, devices: int
) -> Plan:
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
