"""Spoils one input at a time. A model whose perplexity does not rise was not using it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from input_pipeline.examples import NO_TURN, Examples

Control = Callable[[Examples], Examples]


def swap_documents(examples: Examples) -> Examples:
    return replace(examples, document=_swapped(examples.document))


def swap_topics(examples: Examples) -> Examples:
    return replace(examples, topic=_swapped(examples.topic))


def shuffle_history(examples: Examples) -> Examples:
    places = np.random.default_rng(0).random(examples.history.shape) + (examples.history == NO_TURN)
    return replace(examples, history=np.take_along_axis(examples.history, places.argsort(1), 1))


def drop_history(examples: Examples) -> Examples:
    """All but the newest turn."""
    is_newest = np.arange(examples.history.shape[1]) == 0
    return replace(examples, history=np.where(is_newest, examples.history, NO_TURN))


def controls_for(reads: Collection[str], examples: Examples) -> Mapping[str, Control]:
    """Those that can change what the model sees."""
    controls = {"history_shuffled": shuffle_history, "history_dropped": drop_history}
    if "document" in reads and np.ptp(examples.document):
        controls["documents_swapped"] = swap_documents
    if "topic_words" in reads and np.ptp(examples.topic):
        controls["topics_swapped"] = swap_topics
    return controls


def _swapped(values: np.ndarray) -> np.ndarray:
    """For each, the value of an example drawn from those that have another."""
    ordered = np.sort(values)
    first, end = np.searchsorted(ordered, values), np.searchsorted(ordered, values, side="right")
    others = (len(values) - (end - first)).clip(1)
    return ordered[(end + np.random.default_rng(0).integers(others)) % len(values)]
