"""Agreement among raters."""

import numpy as np
from jaxtyping import Int


def fleiss_kappa(votes: Int[np.ndarray, "items grades"]) -> float | None:
    """Fleiss' kappa, from how many raters gave each item each grade.

    It is None for one rater, or for one grade in all.
    """
    raters = votes.sum(1)
    by_chance = np.square(votes.sum(0) / votes.sum()).sum()
    if raters.min() < 2 or by_chance == 1:
        return None
    observed = np.mean((votes * (votes - 1)).sum(1) / (raters * (raters - 1)))
    return float((observed - by_chance) / (1 - by_chance))
