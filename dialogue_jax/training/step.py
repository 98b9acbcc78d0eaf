"""One training step: a pure function of the state, the micro-batches and the step number."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree

from dialogue_jax import backend, devices
from dialogue_jax.devices import DEVICES, SPLIT, WHOLE
from dialogue_jax.layers.random import cheap_key
from dialogue_jax.model import DialogueModel
from dialogue_jax.settings import TrainSettings
from input_pipeline.layout import Batch


class TrainState(NamedTuple):
    params: PyTree
    optimizer: optax.OptState


class Sums(NamedTuple):
    """Over one device's share of a batch so far, each with a leading axis for the device."""

    gradient: PyTree
    loss: Float[Array, " 1"]
    tokens: Float[Array, " 1"]


class Report(NamedTuple):
    loss: Float[Array, ""]  # summed over the tokens
    tokens: Float[Array, ""]
    gradient_norm: Float[Array, ""]  # before clipping


def optimizer_of(settings: TrainSettings) -> optax.GradientTransformation:
    """Without the learning rate, which the loop sets."""
    clip = [optax.clip_by_global_norm(settings.clip_norm)] if settings.clip_norm else []
    return optax.chain(
        *clip, optax.add_decayed_weights(settings.weight_decay), optax.scale_by_adam()
    )


class TrainStep:
    """Compiled in parts, so that a micro-batch's shape does not multiply with its neighbours'."""

    def __init__(self, model: DialogueModel, settings: TrainSettings, dtype: jnp.dtype) -> None:
        self._model, self._seed, self._optimizer = model, settings.seed, optimizer_of(settings)
        self.weights = partial(backend.cast_kernels, dtype=dtype)
        on_each_device = devices.PARALLEL[settings.parallel]
        self.zeros = on_each_device(_zeros, (WHOLE,), SPLIT)
        self.accumulate = on_each_device(
            self._add_micro_batch, (SPLIT, WHOLE, SPLIT, WHOLE, WHOLE), SPLIT, donate_argnums=0
        )
        self.update = on_each_device(
            self._apply_gradient, (WHOLE, SPLIT, WHOLE), WHOLE, donate_argnums=0
        )

    def initial_state(self, example: Batch, unigram: np.ndarray | None = None) -> TrainState:
        def initialize(example: Batch, unigram: Float[Array, " vocab"] | None) -> TrainState:
            params = self._model.initial_params(cheap_key(self._seed), example, unigram)
            return TrainState(params, self._optimizer.init(params))

        return jax.jit(initialize, out_shardings=devices.replicated())(example, unigram)

    def sums(self, params: PyTree, batches: Sequence[Batch], step: int) -> Sums:
        weights, sums = self.weights(params), self.zeros(params)
        for part, batch in enumerate(batches):
            sums = self.accumulate(sums, weights, batch, np.int32(step), np.int32(part))
        return sums

    def __call__(
        self, state: TrainState, batches: Sequence[Batch], step: int, rate: float
    ) -> tuple[TrainState, Report]:
        return self.update(state, self.sums(state.params, batches, step), np.float32(rate))

    def _add_micro_batch(
        self, sums: Sums, weights: PyTree, batch: Batch, step: Int[Array, ""], part: Int[Array, ""]
    ) -> Sums:
        key = cheap_key(self._seed)
        for index in (step, part, jax.lax.axis_index(DEVICES)):
            key = jax.random.fold_in(key, index)

        def summed_loss(weights: PyTree) -> Any:
            variables, rngs = {"params": weights}, {"dropout": key}
            return self._model.apply(variables, batch, step, rngs=rngs, method="loss")

        loss, gradient = jax.value_and_grad(summed_loss)(weights)
        return jax.tree.map(jnp.add, sums, Sums(gradient, loss, batch.reply.real.sum()))

    def _apply_gradient(
        self, state: TrainState, sums: Sums, rate: Float[Array, ""]
    ) -> tuple[TrainState, Report]:
        # Summed over the devices before dividing, so that every token weighs the same.
        gradient, loss, tokens = jax.tree.map(lambda x: jax.lax.psum(x[0], DEVICES), sums)
        gradient = jax.tree.map(lambda x: x / tokens, gradient)
        direction, optimizer = self._optimizer.update(gradient, state.optimizer, state.params)
        params = jax.tree.map(lambda x, d: x - rate * d, state.params, direction)
        return TrainState(params, optimizer), Report(loss, tokens, optax.tree.norm(gradient))


def _zeros(params: PyTree) -> Sums:
    return Sums(
        jax.tree.map(lambda x: jnp.zeros((1, *x.shape)), params), jnp.zeros(1), jnp.zeros(1)
    )
