"""One training step: a pure function of the state, the micro-batches and the step number."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int, PyTree

from dialogue_jax.hardware import backend, devices
from dialogue_jax.hardware.devices import DEVICES, SPLIT, WHOLE
from dialogue_jax.layers.random import cheap_key
from dialogue_jax.model import DialogueModel
from dialogue_jax.settings import TrainSettings
from dialogue_jax.training.optimizers import optimizer_of
from input_pipeline.batching.batch import Batch


class TrainState(NamedTuple):
    """The parameters and the optimiser's state."""

    params: PyTree  # those that are validated, and that reply
    optimizer: optax.OptState
    newest: PyTree = None  # those that the optimiser moves, if `params` holds their average

    @property
    def trained(self) -> PyTree:
        """The parameters at which the next gradient is taken."""
        return self.params if self.newest is None else _updated(self.params, self.newest)

    def trees(self) -> dict[str, PyTree]:
        """The parts that a checkpoint holds, by name."""
        return {name: tree for name, tree in self._asdict().items() if tree is not None}


class Sums(NamedTuple):
    """The sums over one device's share of a batch so far, with a leading axis for the device."""

    gradient: PyTree
    loss: Float[Array, " 1"]
    tokens: Float[Array, " 1"]


class Report(NamedTuple):
    """What one step measured."""

    loss: Float[Array, ""]  # summed over the tokens
    tokens: Float[Array, ""]
    gradient_norm: Float[Array, ""]  # before clipping


class TrainStep:
    """A training step: gradients are summed over micro-batches, and then applied.

    Those parts are compiled apart, so that each shape of micro-batch needs one program.

    The sum is divided by `mean_tokens`, the reply tokens of an average step. Divided by the step's
    own, a token would count for less in a step of long replies, and grouping makes such steps.
    """

    def __init__(
        self,
        model: DialogueModel,
        settings: TrainSettings,
        dtype: jnp.dtype,
        mean_tokens: float = 1,
    ) -> None:
        self._model, self._optimizer = model, optimizer_of(settings)
        self._mean_tokens = np.float32(mean_tokens)
        self._seed = np.int64(settings.seed)  # an argument, so that all seeds share the programs
        self._average, self._frozen = settings.average, settings.frozen_parts
        self.weights = partial(backend.cast_kernels, dtype=dtype)
        on_each_device = devices.PARALLEL[settings.parallel]
        self.zeros = on_each_device(self._zeros, (WHOLE,), SPLIT)
        self.accumulate = on_each_device(
            self._add_micro_batch, (SPLIT, WHOLE, SPLIT, *[WHOLE] * 3), SPLIT, donate_argnums=0
        )
        self.update = on_each_device(
            self._apply_gradient, (WHOLE, SPLIT, *[WHOLE] * 3), WHOLE, donate_argnums=0
        )

    def initial_state(self, example: Batch, unigram: np.ndarray | None = None) -> TrainState:
        """The state of a model that starts from nothing."""

        def initialize(
            seed: Int[Array, ""], example: Batch, unigram: Float[Array, " vocab"] | None
        ) -> TrainState:
            return self._fresh(self._model.initial_params(cheap_key(seed), example, unigram))

        return jax.jit(initialize, out_shardings=devices.replicated())(self._seed, example, unigram)

    def state_from(self, params: PyTree) -> TrainState:
        """The state of a model that starts from these parameters."""
        return jax.jit(self._fresh, out_shardings=devices.replicated())(params)

    def trainable(self, params: PyTree) -> PyTree:
        """The parameters that are in no frozen part."""
        flat = flatten_dict(params)
        return unflatten_dict(
            {path: x for path, x in flat.items() if self._frozen.isdisjoint(path)}
        )

    def sums(self, params: PyTree, batches: Sequence[Batch], step: int) -> Sums:
        """The gradient, loss and tokens of a step's micro-batches, summed on each device."""
        weights = self.weights(backend.finished_on_cpu(params))
        sums = self.zeros(params)
        for number, batch in enumerate(batches):
            indices = np.int32(step), np.int32(number)
            sums = self.accumulate(sums, weights, batch, self._seed, *indices)
            sums = backend.finished_on_cpu(sums)
        return sums

    def __call__(
        self, state: TrainState, batches: Sequence[Batch], step: int, rate: float
    ) -> tuple[TrainState, Report]:
        """Takes one step at this learning rate. The old state can no longer be used."""
        sums = self.sums(state.trained, batches, step)
        return self.update(state, sums, np.int32(step), np.float32(rate), self._mean_tokens)

    def _fresh(self, params: PyTree) -> TrainState:
        moving = self.trainable(params)
        return TrainState(params, self._optimizer.init(moving), moving if self._average else None)

    def _zeros(self, params: PyTree) -> Sums:
        gradient = jax.tree.map(lambda x: jnp.zeros((1, *x.shape)), self.trainable(params))
        return Sums(gradient, jnp.zeros(1), jnp.zeros(1))

    def _add_micro_batch(
        self,
        sums: Sums,
        weights: PyTree,
        batch: Batch,
        seed: Int[Array, ""],
        step: Int[Array, ""],
        number: Int[Array, ""],
    ) -> Sums:
        key = cheap_key(seed)
        for index in (step, number, jax.lax.axis_index(DEVICES)):
            key = jax.random.fold_in(key, index)

        def summed_loss(moving: PyTree) -> Any:
            variables, rngs = {"params": _updated(weights, moving)}, {"dropout": key}
            return self._model.apply(variables, batch, step, rngs=rngs, method="loss")

        loss, gradient = jax.value_and_grad(summed_loss)(self.trainable(weights))
        return jax.tree.map(jnp.add, sums, Sums(gradient, loss, batch.reply.real.sum()))

    def _apply_gradient(
        self,
        state: TrainState,
        sums: Sums,
        step: Int[Array, ""],
        rate: Float[Array, ""],
        mean_tokens: Float[Array, ""],
    ) -> tuple[TrainState, Report]:
        gradient, loss, tokens = jax.tree.map(lambda x: jax.lax.psum(x[0], DEVICES), sums)
        gradient = jax.tree.map(lambda x: x / mean_tokens, gradient)
        moving = self.trainable(state.trained)
        direction, optimizer = self._optimizer.update(gradient, state.optimizer, moving)
        moved = jax.tree.map(lambda x, d: x - rate * d, moving, direction)
        report = Report(loss, tokens, optax.tree.norm(gradient))
        if not self._average:
            return TrainState(_updated(state.params, moved), optimizer), report
        weight = 1 / (1 + self._average * step)
        average = optax.incremental_update(moved, self.trainable(state.params), weight)
        return TrainState(_updated(state.params, average), optimizer, moved), report


def _updated(params: PyTree, some: PyTree) -> PyTree:
    """The parameters, with some of them replaced."""
    return unflatten_dict(flatten_dict(params) | flatten_dict(some))
