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
from input_pipeline.batching.batch import Packed, Turns

CellState = Float[Array, "*batch parts*width"]
Projected = Float[Array, "*batch gates*width"]


class Cell(nn.Module):
    """A recurrent cell, whose state is `parts` vectors end to end. The first is its output."""

    width: int
    gates: ClassVar[int]
    parts: ClassVar[int]

    def setup(self) -> None:
        self.input, self.recurrent = (Dense(self.gates * self.width) for _ in range(2))

    def __call__(self, state: CellState, *inputs: Float[Array, "*batch _"]) -> CellState:
        return self.advance(state, self.input(*inputs).astype(jnp.float32))

    def advance(self, state: CellState, projected: Projected) -> CellState:
        """The next state, given inputs that the input layer has already projected."""
        raise NotImplementedError

    def along(
        self,
        inputs: Float[Array, "steps rows features"],
        restarts: Bool[Array, "steps rows"],
        reverse: bool = False,
    ) -> Float[Array, "steps rows width"]:
        """The output of each step, starting from zero wherever a new sequence does."""

        def step(state: CellState, now: tuple[Array, Array]) -> tuple[CellState, Array]:
            x, restart = now
            x = jax.lax.optimization_barrier(x)  # or a CPU takes twice as long, fused with slicing
            state = self.advance(jnp.where(restart[:, None], 0, state), x.astype(jnp.float32))
            return state, state[..., : self.width].astype(x.dtype)

        start = jnp.zeros((inputs.shape[1], self.parts * self.width))
        return scan(self, step, start, (self.input(inputs), restarts), reverse)[1]

    def read(
        self, x: Float[Array, "tokens features"], text: Packed
    ) -> Float[Array, "tokens width"]:
        """The output at each token, reading each sequence of a text forwards."""
        return _packed(self.along(_by_step(x, text), _by_step(text.positions == 0, text)), text)


class GRU(Cell):
    """The GRU of Cho et al. (2014), with the reset gate after the recurrent product."""

    gates, parts = 3, 1

    def advance(self, state: CellState, projected: Projected) -> CellState:
        x_reset, x_keep, x_new = jnp.split(projected, 3, axis=-1)
        h_reset, h_keep, h_new = jnp.split(self.recurrent(state), 3, axis=-1)
        reset, keep = nn.sigmoid(x_reset + h_reset), nn.sigmoid(x_keep + h_keep)
        return keep * state + (1 - keep) * jnp.tanh(x_new + reset * h_new)


class LSTM(Cell):
    """The LSTM of Hochreiter and Schmidhuber (1997), with a forget gate."""

    gates, parts = 4, 2

    def advance(self, state: CellState, projected: Projected) -> CellState:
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
        """A mask for each layer's output, drawn ahead because no key can be drawn in a loop."""
        return [self.drop(jnp.ones((*shape, self.width))) for _ in self.cells]

    def __call__(
        self, states: Sequence[CellState], masks: Sequence[Array], *inputs: Float[Array, "*batch _"]
    ) -> tuple[list[CellState], Float[Array, "*batch width"]]:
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
        self, x: Float[Array, "tokens features"], text: Packed
    ) -> Float[Array, "tokens 2*width"]:
        x, is_first = _by_step(x, text), _by_step(text.positions == 0, text)
        is_last = jnp.roll(is_first | ~_by_step(text.real, text), -1, axis=0)
        for layer in range(self.layers):
            x = Dropout(self.dropout)(x) if layer else x
            forward = self.cell(self.width, name=f"forward_{layer}").along(x, is_first)
            backward = self.cell(self.width, name=f"backward_{layer}").along(x, is_last, True)
            x = jnp.concatenate([forward, backward], axis=-1)
        return _packed(x, text)


def last_states(
    states: Float[Array, "tokens width"], text: Packed
) -> Float[Array, "rows *turns width"]:
    """The state at the last token of each sequence."""
    last = text.grid[..., 0] + (text.mask.sum(-1) - 1).clip(0)
    return jnp.take(states, last, axis=0, fill_value=0)


def final_states(
    states: Float[Array, "tokens 2*width"], text: Packed
) -> Float[Array, "rows *turns 2*width"]:
    """Each sequence's forward state at its last token, and its backward state at its first."""
    forward, backward = jnp.split(states, 2, axis=-1)
    first = jnp.take(backward, text.grid[..., 0], axis=0, fill_value=0)
    return jnp.concatenate([last_states(forward, text), first], axis=-1)


def _by_step(x: Shaped[Array, "tokens ..."], text: Packed) -> Shaped[Array, "steps rows ..."]:
    """The packed tokens in rows for a cell to run along: the bins of turns, or else the grid's."""
    rows = x.reshape(-1, text.length, *x.shape[1:]) if isinstance(text, Turns) else pad(x, text)
    return rows.swapaxes(0, 1)


def _packed(x: Float[Array, "steps rows width"], text: Packed) -> Float[Array, "tokens width"]:
    """The inverse of `_by_step`."""
    rows = x.swapaxes(0, 1)
    return rows.reshape(len(text.ids), -1) if isinstance(text, Turns) else pack(rows, text)
