"""How likely a model finds the true replies."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from dialogue_jax import devices
from dialogue_jax.devices import SPLIT, WHOLE
from dialogue_jax.model import DialogueModel
from input_pipeline.examples import Examples
from input_pipeline.layout import Batch, in_order
from input_pipeline.plan import Plan
from input_pipeline.ragged import concatenated_ranges

SCORED_REPLY_TOKENS = 512  # perplexity takes replies uncut up to here
_ROWS_PER_DEVICE, _MAX_SHAPES = 32, 6


def uncut(examples: Examples) -> Examples:
    return replace(examples, reply_tokens=SCORED_REPLY_TOKENS)


def reply_tokens(examples: Examples) -> np.ndarray:
    return examples.spans("reply").lengths[:, 0, 0]


def reply_ids(examples: Examples) -> Int[np.ndarray, " tokens"]:
    starts, lengths = (part.ravel() for part in examples.spans("reply"))
    return examples.tokens.values[concatenated_ranges(starts, lengths)]


def unigram(examples: Examples, vocab_size: int) -> Float[np.ndarray, " vocab"]:
    """The log-probability of each piece, from its count in the replies plus one."""
    counts = np.bincount(reply_ids(examples), minlength=vocab_size) + 1
    return np.log(counts / counts.sum())


class Likelihood:
    def __init__(self, model: DialogueModel) -> None:
        def losses(weights: PyTree, batch: Batch) -> tuple[Int[Array, " rows"], Array]:
            log_probs: Any = model.apply({"params": weights}, batch)
            totals = jax.ops.segment_sum(log_probs, batch.reply.rows, len(batch.examples))
            return devices.gathered((batch.examples, -totals))

        self._model = model
        self._losses = devices.with_jit(losses, (WHOLE, SPLIT), WHOLE)

    def losses(
        self, weights: PyTree, examples: Examples, rows: int = _ROWS_PER_DEVICE
    ) -> Float[np.ndarray, " examples"]:
        """The negative log-likelihood of each reply."""
        plan = Plan(
            examples,
            (*self._model.reads, "reply"),
            self._model.cost,
            micro_batch_size=min(rows * jax.device_count(), len(examples)),
            max_shapes=_MAX_SHAPES,
            devices=devices.at_hand(),
        )
        return in_order([self._losses(weights, batch) for batch in plan]).astype(np.float64)
