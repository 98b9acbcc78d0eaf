"""Spoils one input at a time. A model whose perplexity does not rise was not using it.

The cues of the turns stay in their places, so that a prompt keeps its form. Passages are not chosen
again: a control tests the model, and not the choice of what it reads.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from dialogue_jax.model import DialogueModel
from input_pipeline.tokens.examples import NO_TURN, Examples
from input_pipeline.tokens.split import EMPTY

Control = Callable[[Examples], Examples]
_SWAPPED_SAMPLE = 128


def swap_documents(examples: Examples) -> Examples:
    """Gives each example another's document, with the passages chosen for that one."""
    donors = _others(examples.document)
    document, passages = examples.document[donors], examples.passages[donors]
    is_pinned = examples.history == examples.document[:, None]
    return replace(
        examples,
        document=document,
        passages=passages,
        history=np.where(is_pinned, document[:, None], examples.history),
        history_documents=np.where(examples.history == NO_TURN, NO_TURN, document[:, None]),
    )


def swapped_sample(
    model: DialogueModel, examples: Examples
) -> tuple[Int[np.ndarray, " rows"], Examples]:
    """A few rows that have documents, and their examples with those swapped among them."""
    grounded = np.flatnonzero(examples.document != EMPTY)
    rows = np.sort(np.random.default_rng(0).permutation(grounded)[:_SWAPPED_SAMPLE])
    if not _can_swap_documents(model, examples[rows]):
        return rows[:0], examples[:0]
    return rows, swap_documents(examples[rows])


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
    """Drops all but the newest turn."""
    is_newest = np.arange(examples.history.shape[1]) == 0
    return replace(examples, history=np.where(is_newest, examples.history, NO_TURN))


def controls_for(model: DialogueModel, examples: Examples) -> Mapping[str, Control]:
    """The controls that can change what the model sees."""
    controls = {"history_shuffled": shuffle_history, "history_dropped": drop_history}
    if _can_swap_documents(model, examples):
        controls["documents_swapped"] = swap_documents
    if "topic_words" in model.reads and np.ptp(examples.topic):
        controls["topics_swapped"] = swap_topics
    return controls


def _can_swap_documents(model: DialogueModel, examples: Examples) -> bool:
    is_read = model.reads_documents or examples.limits.document_as_turn
    return is_read and len(np.unique(examples.document)) > 1


def _others(values: np.ndarray) -> np.ndarray:
    """For each example, one drawn from those that have another value."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    first, end = np.searchsorted(ordered, values), np.searchsorted(ordered, values, side="right")
    others = (len(values) - (end - first)).clip(1)
    return order[(end + np.random.default_rng(0).integers(others)) % len(values)]
