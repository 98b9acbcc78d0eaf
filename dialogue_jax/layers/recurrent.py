"""GRUs (Cho et al. 2014), with the reset gate after the recurrent product, as in PyTorch."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from dialogue_jax.layers.basic import Dense, Dropout
from dialogue_jax.layers.loops import scan
from input_pipeline.layout import Text

State = Float[Array, "*batch width"]


class GRU(nn.Module):
    width: int

    def setup(self) -> None:
        self.input, self.recurrent = Dense(3 * self.width), Dense(3 * self.width)

    def __call__(self, state: State, *inputs: Float[Array, "*batch _"]) -> State:
        return self._advance(state, self.input(*inputs))

    def along(
        self,
        inputs: Float[Array, "steps lanes features"],
        restarts: Bool[Array, "steps lanes"],
        reverse: bool = False,
    ) -> Float[Array, "steps lanes width"]:
        """The state after each step, starting from zero wherever a new sequence does."""

        def step(state: State, now: tuple[Array, Array]) -> tuple[State, State]:
            projected, restart = now
            state = self._advance(jnp.where(restart[:, None], 0, state), projected)
            return state, state.astype(projected.dtype)

        start = jnp.zeros((inputs.shape[1], self.width))
        return scan(self, step, start, (self.input(inputs), restarts), reverse)[1]

    def _advance(self, state: State, projected: Float[Array, "*batch 3*width"]) -> State:
        x_reset, x_keep, x_new = jnp.split(projected.astype(jnp.float32), 3, axis=-1)
        h_reset, h_keep, h_new = jnp.split(self.recurrent(state), 3, axis=-1)
        reset, keep = nn.sigmoid(x_reset + h_reset), nn.sigmoid(x_keep + h_keep)
        return keep * state + (1 - keep) * jnp.tanh(x_new + reset * h_new)


class StackedGRU(nn.Module):
    width: int
    layers: int
    dropout: float

    def setup(self) -> None:
        self.cells = [GRU(self.width) for _ in range(self.layers)]
        self.drop = Dropout(self.dropout)

    def dropout_masks(self, *shape: int) -> list[Float[Array, "*shape width"]]:
        """For each layer's output. They are drawn ahead, because no key can be drawn in a loop."""
        return [self.drop(jnp.ones((*shape, self.width))) for _ in self.cells]

    def __call__(
        self, states: Sequence[State], masks: Sequence[State], *inputs: Float[Array, "*batch _"]
    ) -> tuple[list[State], State]:
        """The new states, and the output."""
        advanced = []
        for cell, state, mask in zip(self.cells, states, masks, strict=True):
            advanced.append(cell(state, *inputs))
            inputs = (advanced[-1] * mask,)
        return advanced, inputs[0]


class BiGRU(nn.Module):
    """Reads turns in both directions. Several share a lane, so little of the work is padding."""

    width: int
    layers: int
    dropout: float

    @nn.compact
    def __call__(
        self, x: Float[Array, "tokens features"], text: Text
    ) -> Float[Array, "tokens 2*width"]:
        def lanes(packed: Array) -> Array:
            return packed.reshape(-1, text.grid.shape[-1], *packed.shape[1:]).swapaxes(0, 1)

        x, is_first = lanes(x), lanes(text.positions == 0)
        is_last = jnp.roll(is_first, -1, axis=0)
        for layer in range(self.layers):
            x = Dropout(self.dropout)(x) if layer else x
            forward = GRU(self.width, name=f"forward_{layer}").along(x, is_first)
            backward = GRU(self.width, name=f"backward_{layer}").along(x, is_last, reverse=True)
            x = jnp.concatenate([forward, backward], axis=-1)
        return x.swapaxes(0, 1).reshape(len(text.ids), -1)


def final_states(
    states: Float[Array, "tokens 2*width"], text: Text
) -> Float[Array, "rows *turns 2*width"]:
    """Of a BiGRU: forwards at each sequence's last token, and backwards at its first."""
    first = text.grid[..., 0]
    last = first + (text.mask.sum(-1) - 1).clip(0)
    ends = zip(jnp.split(states, 2, axis=-1), (last, first), strict=True)
    return jnp.concatenate([jnp.take(x, at, axis=0, fill_value=0) for x, at in ends], axis=-1)
