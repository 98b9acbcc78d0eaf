"""How likely a model finds the true replies."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from dialogue_jax.hardware import backend, devices
from dialogue_jax.hardware.devices import SPLIT, WHOLE
from dialogue_jax.model import DialogueModel
from input_pipeline.batching.batch import Batch
from input_pipeline.batching.layout import in_order
from input_pipeline.batching.plan import Plan
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.ragged import concatenated_ranges

SCORED_REPLY_TOKENS = 512  # perplexity takes replies uncut up to here
_ROWS_PER_DEVICE, _MAX_SHAPES = 32, 6


def uncut(examples: Examples) -> Examples:
    """The same examples, with their replies as long as perplexity takes them."""
    return replace(examples, reply_tokens=SCORED_REPLY_TOKENS)


def reply_tokens(examples: Examples) -> np.ndarray:
    """The number of tokens in each reply."""
    return examples.spans("reply").lengths[:, 0, 0]


def reply_ids(examples: Examples) -> Int[np.ndarray, " tokens"]:
    """The tokens of all replies, end to end."""
    starts, lengths = (part.ravel() for part in examples.spans("reply"))
    return examples.tokens.values[concatenated_ranges(starts, lengths)]


def unigram(examples: Examples, vocab_size: int) -> Float[np.ndarray, " vocab"]:
    """The log-probability of each piece, from its count in the replies plus one."""
    counts = np.bincount(reply_ids(examples), minlength=vocab_size) + 1
    return np.log(counts / counts.sum())


class Likelihood:
    """A model, compiled to score the true replies of any examples."""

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
            devices=devices.topology(),
        )
        results = [backend.finished_on_cpu(self._losses(weights, batch)) for batch in plan]
        return in_order(results).astype(np.float64)
