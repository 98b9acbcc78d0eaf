"""The interface through which one trainer, one decoder and one evaluator serve every model."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from dialogue_jax.layers.packing import shift_right
from dialogue_jax.layers.prediction import Prediction
from input_pipeline.grouping import Sizes
from input_pipeline.layout import Batch, Text

Memory = Any  # a pytree that stays the same while a reply is written
State = Any  # a pytree whose arrays all start with the axes (rows, hypotheses)


class DialogueModel(nn.Module):
    """Dropout is on when `apply` is given a "dropout" key."""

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
    def quotes(self) -> bool:
        """Whether its replies mostly quote what it read. If so, it must have `step_through`."""
        return False

    def check(self) -> None:
        """Refuses settings that cannot work, before any time is spent on data."""

    def encode(self, batch: Batch) -> Memory:
        raise NotImplementedError

    def teacher_force(self, memory: Memory, previous: Text) -> Prediction:
        """The token that follows each of `previous`."""
        raise NotImplementedError

    def initial_state(self, memory: Memory, hypotheses: int, steps: int) -> State:
        raise NotImplementedError

    def step(
        self,
        memory: Memory,
        state: State,
        previous: Int[Array, "rows hypotheses"],
        position: Int[Array, ""],
    ) -> tuple[Prediction, State]:
        """The next token of each hypothesis, row after row."""
        raise NotImplementedError

    def step_through(
        self,
        memory: Memory,
        state: State,
        previous: Int[Array, " tokens"],
        position: Int[Array, ""],
    ) -> tuple[Prediction, State]:
        """For one hypothesis: the token after each of several that start at `position`.

        Decoding may go on from any of them, with the state that is returned.
        """
        raise NotImplementedError

    @nn.nowrap
    def cost(self, sizes: Sizes) -> Any:
        """In proportion to the time that an example padded to these sizes takes."""
        return sum(sizes.values())

    def __call__(self, batch: Batch) -> Float[Array, " tokens"]:
        """The log-probability of each token of the replies, and zero for padding."""
        return self.teacher_force(self.encode(batch), shift_right(batch.reply)).score(batch.reply)

    def loss(self, batch: Batch, step: Int[Array, ""]) -> Float[Array, ""]:
        """What training lowers, summed over the batch. The trainer divides by the tokens."""
        return -self(batch).sum()

    @nn.nowrap
    def initial_params(
        self, key: PRNGKeyArray, example: Batch, unigram: Float[Array, " vocab"] | None = None
    ) -> PyTree:
        """`unigram` is the log-probability of each piece in training, for a model to start from."""
        return self.init(key, example, jnp.int32(0), method="loss")["params"]
