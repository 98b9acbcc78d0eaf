"""The interface through which one trainer, one decoder and one evaluator serve every model."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from dialogue_jax.layers.packing import shift_right
from dialogue_jax.layers.prediction import Prediction
from input_pipeline.batching.batch import Batch, Text
from input_pipeline.batching.grouping import Dimensions

Memory = Any  # a pytree that stays the same while a reply is written
State = Any  # a pytree whose arrays all start with the axes (rows, hypotheses)


class DialogueModel(nn.Module):
    """The base of every model. Dropout is on when `apply` is given a "dropout" key."""

    vocab_size: int

    @property
    def reads(self) -> tuple[str, ...]:
        """The fields of `Batch` that `encode` uses."""
        raise NotImplementedError

    @property
    def reads_documents(self) -> bool:
        return "document" in self.reads or "documents" in self.reads

    @property
    def needs_documents(self) -> bool:
        """Whether a corpus with no documents is a mistake."""
        return self.reads_documents

    @property
    def context(self) -> tuple[str, ...]:
        """The fields that lie side by side under the attention weights named "context"."""
        return ()

    @property
    def pointer_label(self) -> str:
        """What an explanation says of a word that comes from the model's pointer."""
        return "copied"

    @property
    def quotes(self) -> bool:
        """Whether its replies mostly quote what it read. If so, it must have `step_through`."""
        return False

    @property
    def drops_finished_rows(self) -> bool:
        """Whether a batch is worth halving as its replies end, which takes more compiling.

        If so, every array of the model's memory must start with the axis of rows.
        """
        return False

    def check(self) -> None:
        """Refuses settings that cannot work, before any time is spent on data."""

    def encode(self, batch: Batch) -> Memory:
        """Reads the history and the document, once for the whole reply."""
        raise NotImplementedError

    def teacher_force(self, memory: Memory, previous: Text) -> Prediction:
        """Predicts the token that follows each of `previous`."""
        raise NotImplementedError

    def initial_state(self, memory: Memory, hypotheses: int, steps: int) -> State:
        """The state before the first of at most `steps` tokens, for each hypothesis."""
        raise NotImplementedError

    def step(
        self,
        memory: Memory,
        state: State,
        previous: Int[Array, "rows hypotheses"],
        position: Int[Array, ""],
    ) -> tuple[Prediction, State]:
        """Predicts the next token of each hypothesis, row after row."""
        raise NotImplementedError

    def step_through(
        self,
        memory: Memory,
        state: State,
        previous: Int[Array, " tokens"],
        position: Int[Array, ""],
    ) -> tuple[Prediction, State]:
        """Predicts the token after each of several in one reply, which start at `position`.

        Decoding may go on from any of them, with the state that is returned.
        """
        raise NotImplementedError

    @nn.nowrap
    def cost(self, dims: Dimensions) -> Any:
        """A number in proportion to the time taken by an example padded to these dimensions."""
        return sum(dims.values())

    def __call__(self, batch: Batch) -> Float[Array, " tokens"]:
        """The log-probability of each token of the replies, and zero for padding."""
        return self.teacher_force(self.encode(batch), shift_right(batch.reply)).score(batch.reply)

    def loss(self, batch: Batch, step: Int[Array, ""]) -> Float[Array, ""]:
        """What training lowers, summed over the batch.

        The trainer divides it by the reply tokens of an average step.
        """
        return -self(batch).sum()

    @nn.nowrap
    def initial_params(
        self, key: PRNGKeyArray, example: Batch, unigram: Float[Array, " vocab"] | None = None
    ) -> PyTree:
        """The parameters before training.

        `unigram` is the log-probability of each piece in training, for a model to start from.
        """
        return self.init(key, example, jnp.int32(0), method="loss")["params"]
