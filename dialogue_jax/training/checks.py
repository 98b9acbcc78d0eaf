"""Refuses, before the first step, a run that could come to nothing."""

import contextlib
import logging
import os
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import PyTree

from dialogue_jax.model import DialogueModel
from dialogue_jax.training.likelihood import reply_ids
from input_pipeline.errors import require
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.split import EMPTY
from input_pipeline.tokens.tokenizer import UNK

logger = logging.getLogger(__name__)

_MOST_UNKNOWN, _NOTABLE_UNKNOWN = 0.1, 0.01  # shares of the replies' tokens
# Beside the state lie its gradient, a step's activations, and the copy that a checkpoint takes.
_MEMORY_PER_STATE = 2.5
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_fit(model: DialogueModel, train: Examples) -> None:
    """Refuses a corpus that lacks the model's documents, or whose script the vocabulary lacks."""
    corpus = train.limits.corpus
    require(
        not model.needs_documents or (train.document != EMPTY).any(),
        f"this model replies from documents, and {train.limits.source or corpus} has none; give "
        f"them with --config.data.library, or use --config=transformer:{corpus},pretrained",
    )
    unknown = np.mean(reply_ids(train) == UNK)
    lack = f"{unknown:.0%} of the replies' tokens are characters that the vocabulary lacks"
    require(
        unknown < _MOST_UNKNOWN,
        f"{lack}; name a multilingual model with --config.model.pretrained, or use the option "
        "tuned in place of pretrained",
    )
    if unknown >= _NOTABLE_UNKNOWN:
        logger.warning("%s, so the model can write them only by quoting", lack)


def describe_limits(train: Examples) -> None:
    """Logs how much of each text the model will see."""
    limits, cut = train.limits, np.mean(train.tokens.lengths[train.reply] - 1 > train.reply_tokens)
    logger.info(
        "Reading %d turns of up to %d tokens. Replies have up to %d, which cuts %.1f%% of them",
        limits.history_turns,
        limits.turn_tokens,
        train.reply_tokens,
        100 * cut,
    )


def check_frozen(params: PyTree, frozen: frozenset[str]) -> None:
    """Warns of names in `train.frozen` that are no part of the model."""
    if unknown := frozen.difference(*flatten_dict(params)):
        names, parts = ", ".join(sorted(unknown)), ", ".join(params)
        logger.warning("The model has no %s to freeze. Its main parts are %s", names, parts)


def require_memory(state: PyTree) -> None:
    """Refuses a training state, given by its shapes, that would have the system kill us unheard.

    An accelerator needs no such check, since it raises an error when its memory runs out.
    """
    if jax.default_backend() != "cpu" or os.name != "posix":
        return
    needed = _MEMORY_PER_STATE * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))
    limit = _memory_limit()
    require(
        needed <= limit,
        f"training this model takes at least {needed / 1e9:.1f} GB of memory, and there is "
        f"{limit / 1e9:.1f} GB; use a smaller model, or freeze more of it with train.frozen",
    )


def _memory_limit() -> int:
    """The bytes that the machine has, or that a container is allowed."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # "max" means that there is none
            limits.append(int(Path(file).read_text()))
    return min(limits)
