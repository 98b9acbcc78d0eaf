"""A small network that scores the items of a list, trained as ListNet is (Cao et al. 2007)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_HIDDEN, _BATCH, _STEPS = 32, 32, 300
_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.3


class Network(NamedTuple):
    """A perceptron with one hidden layer of ReLUs, which gives each item a score."""

    hidden: Float[np.ndarray, "features hidden"]
    bias: Float[np.ndarray, " hidden"]
    output: Float[np.ndarray, " hidden"]

    def scores(self, items: Float[np.ndarray, "items features"]) -> Float[np.ndarray, " items"]:
        return np.maximum(items @ self.hidden + self.bias, 0) @ self.output


def averaged(networks: Sequence[Network]) -> Network:
    """One wider network, whose score is the mean of theirs."""
    hidden, bias, output = map(np.hstack, zip(*networks, strict=True))
    return Network(hidden, bias, output / len(networks))


def fit_network(
    lists: Sequence[Float[np.ndarray, "items features"]],
    targets: Sequence[Float[np.ndarray, " items"]],
    seed: int,
) -> Network:
    """Fits the softmax of each list's scores to its targets, whose sum is the list's weight."""
    rng = np.random.default_rng(seed)
    sample = np.concatenate([lists[row] for row in rng.integers(len(lists), size=10 * _BATCH)])
    mean, scale = sample.mean(0), sample.std(0) + 0.05
    shapes = (len(mean), _HIDDEN), (_HIDDEN,), (_HIDDEN,)
    network = Network(*(0.05 * rng.standard_normal(shape, np.float32) for shape in shapes))
    moments = [np.zeros((2, *shape), np.float32) for shape in shapes]
    for step in range(1, _STEPS + 1):
        rows = rng.integers(len(lists), size=_BATCH)
        items = (np.concatenate([lists[row] for row in rows]) - mean) / scale
        gradients = _gradients(network, items, [targets[row] for row in rows])
        rate = _LEARNING_RATE * (1 - step / _STEPS)
        for weights, gradient, (first, second) in zip(network, gradients, moments, strict=True):
            first += 0.1 * (gradient - first)  # AdamW, with betas of 0.9 and 0.99
            second += 0.01 * (gradient**2 - second)
            direction = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.99**step)) + 1e-6)
            weights -= rate * (direction + _WEIGHT_DECAY * weights)
    # The network takes in the standardisation, so that it reads features as they come.
    hidden = network.hidden / scale[:, None]
    return Network(hidden, network.bias - mean @ hidden, network.output)


def _gradients(
    network: Network,
    items: Float[np.ndarray, "items features"],
    targets: list[Float[np.ndarray, " _"]],
) -> Network:
    """The gradient of the cross-entropy, summed over lists whose items lie end to end."""
    sizes, target = np.array(list(map(len, targets))), np.concatenate(targets, dtype=items.dtype)

    def per_list(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return operation.reduceat(values, sizes.cumsum() - sizes).repeat(sizes)

    active = np.maximum(items @ network.hidden + network.bias, 0)
    scores = active @ network.output
    odds = np.exp(scores - per_list(np.maximum, scores))
    error = odds / per_list(np.add, odds) * per_list(np.add, target) - target
    back = np.outer(error, network.output) * (active > 0)
    return Network(items.T @ back, back.sum(0), error @ active)
