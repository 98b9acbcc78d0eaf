"""Divides examples into a few groups of like size, each compiled once and padded little."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

# Each channel's longest sequence, and the number of turns ("depth") and of documents ("sections").
Dimensions = Mapping[str, Int[np.ndarray, " examples"]]
Cost = Callable[[Dimensions], Float[np.ndarray, " examples"]]

_WORTHWHILE_SAVING = 0.01  # of the total cost; less does not repay a compilation


class _Division(NamedTuple):
    """A way to divide a group in two, and the cost that it saves."""

    saving: float
    parts: tuple[np.ndarray, ...]


def group_by_size(dims: Dimensions, cost: Cost, multiple: int, most: int) -> list[np.ndarray]:
    """At most `most` groups of example numbers, all but one a multiple of `multiple` in size.

    A group costs as if each example were as large as the largest in every way. Starting from one
    group, the division that saves most is made, again and again.
    """

    def running_cost(members: np.ndarray) -> np.ndarray:
        """The cost of the first member alone, of the first two, and so on."""
        largest = {name: np.maximum.accumulate(size[members]) for name, size in dims.items()}
        return cost(largest) * np.arange(1, len(members) + 1)

    def best_division(members: np.ndarray) -> _Division:
        best, cuts = _Division(0, (members,)), np.arange(multiple, len(members), multiple)
        for size in dims.values() if len(cuts) else ():
            order = members[np.argsort(size[members], kind="stable")]
            before, after = running_cost(order), running_cost(order[::-1])[::-1]
            savings = before[-1] - before[cuts - 1] - after[cuts]
            if savings.max() > best.saving:
                best = _Division(savings.max(), tuple(np.split(order, [cuts[savings.argmax()]])))
        return best

    groups = [np.arange(len(next(iter(dims.values()))))]
    divisions = [best_division(groups[0])]
    while len(groups) < most:
        best = int(np.argmax([division.saving for division in divisions]))
        total = sum(running_cost(group)[-1] for group in groups)
        if divisions[best].saving <= _WORTHWHILE_SAVING * total:
            break
        groups[best : best + 1] = parts = divisions[best].parts
        divisions[best : best + 1] = map(best_division, parts)
    return groups
