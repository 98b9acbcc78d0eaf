"""From a gradient to the direction of a step. The training loop sets the rate."""

import jax
import optax
from jaxtyping import PyTree

from dialogue_jax.settings import TrainSettings

_ADAM_RMS = 0.2  # the usual size of Adam's steps. Muon's are scaled to it, so one rate serves both.


def optimizer_of(settings: TrainSettings) -> optax.GradientTransformation:
    """The map from gradients to the direction of a step, before the learning rate."""
    clip = [optax.clip_by_global_norm(settings.clip_norm)] if settings.clip_norm else []
    direction = _muon() if settings.optimizer == "muon" else optax.scale_by_adam()
    decay = optax.add_decayed_weights
    shrink = [decay(settings.decoupled_decay, _matrices)] if settings.decoupled_decay else []
    return optax.chain(*clip, decay(settings.weight_decay), direction, *shrink)


def _matrices(params: PyTree) -> PyTree:
    """Which parameters decay. Biases and norms do not: word frequencies are among them."""
    return jax.tree.map(lambda x: x.ndim > 1, params)


def _muon() -> optax.GradientTransformation:
    """Orthogonal steps for the hidden matrices (Jordan et al. 2024), and Adam for the rest."""

    def hidden_matrices(params: PyTree) -> PyTree:
        def axes(path: tuple, _: object) -> optax.contrib.MuonDimensionNumbers | None:
            is_hidden = path[-1].key == "kernel" and path[-2].key != "vocab_out"
            return optax.contrib.MuonDimensionNumbers() if is_hidden else None

        return jax.tree.map_with_path(axes, params)

    return optax.contrib.muon(
        learning_rate=-1,  # it negates its result, as the step does too
        consistent_rms=_ADAM_RMS,
        adam_b2=0.99,
        muon_weight_dimension_numbers=hidden_matrices,
    )
