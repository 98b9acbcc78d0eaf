"""Spoils one input at a time. A model whose perplexity does not rise was not using it."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from dialogue_jax.model import DialogueModel
from input_pipeline.examples import NO_TURN, Examples

Control = Callable[[Examples], Examples]


def swap_documents(examples: Examples) -> Examples:
    donors = _others(examples.document)
    document, passages = examples.document[donors], examples.passages[donors]
    earlier = np.where(examples.history == NO_TURN, NO_TURN, document[:, None])
    return replace(examples, document=document, passages=passages, history_documents=earlier)


def swap_topics(examples: Examples) -> Examples:
    return replace(examples, topic=examples.topic[_others(examples.topic)])


def shuffle_history(examples: Examples) -> Examples:
    places = np.random.default_rng(0).random(examples.history.shape) + (examples.history == NO_TURN)
    history, documents = (
        np.take_along_axis(column, places.argsort(1), axis=1)
        for column in (examples.history, examples.history_documents)
    )
    return replace(examples, history=history, history_documents=documents)


def drop_history(examples: Examples) -> Examples:
    """All but the newest turn."""
    is_newest = np.arange(examples.history.shape[1]) == 0
    return replace(examples, history=np.where(is_newest, examples.history, NO_TURN))


def controls_for(model: DialogueModel, examples: Examples) -> Mapping[str, Control]:
    """Those that can change what the model sees."""
    controls = {"history_shuffled": shuffle_history, "history_dropped": drop_history}
    if model.reads_documents and np.ptp(examples.document):
        controls["documents_swapped"] = swap_documents
    if "topic_words" in model.reads and np.ptp(examples.topic):
        controls["topics_swapped"] = swap_topics
    return controls


def _others(values: np.ndarray) -> np.ndarray:
    """For each example, one drawn from those that have another value."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    first, end = np.searchsorted(ordered, values), np.searchsorted(ordered, values, side="right")
    others = (len(values) - (end - first)).clip(1)
    return order[(end + np.random.default_rng(0).integers(others)) % len(values)]
