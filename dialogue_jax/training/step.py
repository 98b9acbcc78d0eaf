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
from dialogue_jax.training.optimizers import optimizer_of
from input_pipeline.layout import Batch


class TrainState(NamedTuple):
    params: PyTree  # those that are validated, and that reply
    optimizer: optax.OptState
    newest: PyTree = None  # those that the optimiser moves, if `params` is their average

    @property
    def trained(self) -> PyTree:
        return self.params if self.newest is None else self.newest

    def trees(self) -> dict[str, PyTree]:
        """For a checkpoint."""
        return {name: tree for name, tree in self._asdict().items() if tree is not None}


class Sums(NamedTuple):
    """Over one device's share of a batch so far, each with a leading axis for the device."""

    gradient: PyTree
    loss: Float[Array, " 1"]
    tokens: Float[Array, " 1"]


class Report(NamedTuple):
    loss: Float[Array, ""]  # summed over the tokens
    tokens: Float[Array, ""]
    gradient_norm: Float[Array, ""]  # before clipping


class TrainStep:
    """Compiled in parts, so that a micro-batch's shape does not multiply with its neighbours'."""

    def __init__(self, model: DialogueModel, settings: TrainSettings, dtype: jnp.dtype) -> None:
        self._model, self._seed, self._optimizer = model, settings.seed, optimizer_of(settings)
        self._average = settings.average
        self.weights = partial(backend.cast_kernels, dtype=dtype)
        on_each_device = devices.PARALLEL[settings.parallel]
        self.zeros = on_each_device(_zeros, (WHOLE,), SPLIT)
        self.accumulate = on_each_device(
            self._add_micro_batch, (SPLIT, WHOLE, SPLIT, WHOLE, WHOLE), SPLIT, donate_argnums=0
        )
        self.update = on_each_device(
            self._apply_gradient, (WHOLE, SPLIT, WHOLE, WHOLE), WHOLE, donate_argnums=0
        )

    def initial_state(self, example: Batch, unigram: np.ndarray | None = None) -> TrainState:
        def initialize(example: Batch, unigram: Float[Array, " vocab"] | None) -> TrainState:
            params = self._model.initial_params(cheap_key(self._seed), example, unigram)
            return TrainState(
                params, self._optimizer.init(params), params if self._average else None
            )

        return jax.jit(initialize, out_shardings=devices.replicated())(example, unigram)

    def sums(self, params: PyTree, batches: Sequence[Batch], step: int) -> Sums:
        weights, sums = self.weights(params), self.zeros(params)
        for part, batch in enumerate(batches):
            sums = self.accumulate(sums, weights, batch, np.int32(step), np.int32(part))
        return sums

    def __call__(
        self, state: TrainState, batches: Sequence[Batch], step: int, rate: float
    ) -> tuple[TrainState, Report]:
        sums = self.sums(state.trained, batches, step)
        return self.update(state, sums, np.int32(step), np.float32(rate))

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
        self, state: TrainState, sums: Sums, step: Int[Array, ""], rate: Float[Array, ""]
    ) -> tuple[TrainState, Report]:
        # Summed over the devices before dividing, so that every token weighs the same.
        gradient, loss, tokens = jax.tree.map(lambda x: jax.lax.psum(x[0], DEVICES), sums)
        gradient = jax.tree.map(lambda x: x / tokens, gradient)
        direction, optimizer = self._optimizer.update(gradient, state.optimizer, state.trained)
        moved = jax.tree.map(lambda x, d: x - rate * d, state.trained, direction)
        report = Report(loss, tokens, optax.tree.norm(gradient))
        if not self._average:
            return TrainState(moved, optimizer), report
        average = optax.incremental_update(moved, state.params, 1 / (1 + self._average * step))
        return TrainState(average, optimizer, moved), report


def _zeros(params: PyTree) -> Sums:
    return Sums(
        jax.tree.map(lambda x: jnp.zeros((1, *x.shape)), params), jnp.zeros(1), jnp.zeros(1)
    )
