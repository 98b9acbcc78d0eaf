"""GRUs and LSTMs: one step, a stack of them, and whole sequences in one direction or both."""

from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Shaped

from dialogue_jax.layers.basic import Dense, Dropout
from dialogue_jax.layers.loops import scan
from dialogue_jax.layers.packing import pack, pad
from input_pipeline.layout import Text

State = Float[Array, "*batch parts*width"]
Projected = Float[Array, "*batch gates*width"]


class Cell(nn.Module):
    """Its state is `parts` vectors end to end, the first of which is its output."""

    width: int
    gates: ClassVar[int]
    parts: ClassVar[int]

    def setup(self) -> None:
        self.input, self.recurrent = (Dense(self.gates * self.width) for _ in range(2))

    def __call__(self, state: State, *inputs: Float[Array, "*batch _"]) -> State:
        return self.advance(state, self.input(*inputs).astype(jnp.float32))

    def advance(self, state: State, projected: Projected) -> State:
        raise NotImplementedError

    def along(
        self,
        inputs: Float[Array, "steps lanes features"],
        restarts: Bool[Array, "steps lanes"],
        reverse: bool = False,
    ) -> Float[Array, "steps lanes width"]:
        """The output of each step, starting from zero wherever a new sequence does."""

        def step(state: State, now: tuple[Array, Array]) -> tuple[State, Array]:
            x, restart = now
            x = jax.lax.optimization_barrier(x)  # or a CPU takes twice as long, fused with slicing
            state = self.advance(jnp.where(restart[:, None], 0, state), x.astype(jnp.float32))
            return state, state[..., : self.width].astype(x.dtype)

        start = jnp.zeros((inputs.shape[1], self.parts * self.width))
        return scan(self, step, start, (self.input(inputs), restarts), reverse)[1]

    def read(self, x: Float[Array, "tokens features"], text: Text) -> Float[Array, "tokens width"]:
        """Each sequence of a text, forwards."""
        return _packed(self.along(_lanes(x, text), _lanes(text.positions == 0, text)), text)


class GRU(Cell):
    """Cho et al. 2014, with the reset gate after the recurrent product, as in PyTorch."""

    gates, parts = 3, 1

    def advance(self, state: State, projected: Projected) -> State:
        x_reset, x_keep, x_new = jnp.split(projected, 3, axis=-1)
        h_reset, h_keep, h_new = jnp.split(self.recurrent(state), 3, axis=-1)
        reset, keep = nn.sigmoid(x_reset + h_reset), nn.sigmoid(x_keep + h_keep)
        return keep * state + (1 - keep) * jnp.tanh(x_new + reset * h_new)


class LSTM(Cell):
    """Hochreiter and Schmidhuber 1997, with a forget gate."""

    gates, parts = 4, 2

    def advance(self, state: State, projected: Projected) -> State:
        h, c = jnp.split(state, 2, axis=-1)
        write, keep, new, show = jnp.split(projected + self.recurrent(h), 4, axis=-1)
        c = nn.sigmoid(keep) * c + nn.sigmoid(write) * jnp.tanh(new)
        return jnp.concatenate([nn.sigmoid(show) * jnp.tanh(c), c], axis=-1)


class Stack(nn.Module):
    """One step of several cells, each reading the one below."""

    cell: type[Cell]
    width: int
    layers: int
    dropout: float

    def setup(self) -> None:
        self.cells = [self.cell(self.width) for _ in range(self.layers)]
        self.drop = Dropout(self.dropout)

    def dropout_masks(self, *shape: int) -> list[Float[Array, "*shape width"]]:
        """For each layer's output. They are drawn ahead, because no key can be drawn in a loop."""
        return [self.drop(jnp.ones((*shape, self.width))) for _ in self.cells]

    def __call__(
        self, states: Sequence[State], masks: Sequence[Array], *inputs: Float[Array, "*batch _"]
    ) -> tuple[list[State], Float[Array, "*batch width"]]:
        """The new states, and the output."""
        advanced = []
        for cell, state, mask in zip(self.cells, states, masks, strict=True):
            advanced.append(cell(state, *inputs))
            inputs = (advanced[-1][..., : self.width] * mask,)
        return advanced, inputs[0]


class Bidirectional(nn.Module):
    """Reads each sequence of a text in both directions."""

    cell: type[Cell]
    width: int
    layers: int = 1
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self, x: Float[Array, "tokens features"], text: Text
    ) -> Float[Array, "tokens 2*width"]:
        x, is_first = _lanes(x, text), _lanes(text.positions == 0, text)
        is_last = jnp.roll(is_first | ~_lanes(text.real, text), -1, axis=0)
        for layer in range(self.layers):
            x = Dropout(self.dropout)(x) if layer else x
            forward = self.cell(self.width, name=f"forward_{layer}").along(x, is_first)
            backward = self.cell(self.width, name=f"backward_{layer}").along(x, is_last, True)
            x = jnp.concatenate([forward, backward], axis=-1)
        return _packed(x, text)


def last_states(
    states: Float[Array, "tokens width"], text: Text
) -> Float[Array, "rows *turns width"]:
    last = text.grid[..., 0] + (text.mask.sum(-1) - 1).clip(0)
    return jnp.take(states, last, axis=0, fill_value=0)


def final_states(
    states: Float[Array, "tokens 2*width"], text: Text
) -> Float[Array, "rows *turns 2*width"]:
    """Of both directions: forwards at each sequence's last token, and backwards at its first."""
    forward, backward = jnp.split(states, 2, axis=-1)
    first = jnp.take(backward, text.grid[..., 0], axis=0, fill_value=0)
    return jnp.concatenate([last_states(forward, text), first], axis=-1)


def _lanes(x: Shaped[Array, "tokens ..."], text: Text) -> Shaped[Array, "steps lanes ..."]:
    """Turns are packed several to a lane, so little is padding. Other texts have a lane a row."""
    is_turns = text.grid.ndim == 3
    lanes = x.reshape(-1, text.grid.shape[-1], *x.shape[1:]) if is_turns else pad(x, text)
    return lanes.swapaxes(0, 1)


def _packed(x: Float[Array, "steps lanes width"], text: Text) -> Float[Array, "tokens width"]:
    lanes = x.swapaxes(0, 1)
    return lanes.reshape(len(text.ids), -1) if text.grid.ndim == 3 else pack(lanes, text)
