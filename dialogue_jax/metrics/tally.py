"""A metric as counts that add up over replies, so that a bootstrap is one matrix product."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

RESAMPLES = 1000

Sums = Float[np.ndarray, "samples counts"]
Resamples = Mapping[str, Float[np.ndarray, " 1+resamples"]]  # by metric; the score itself is first
Scores = dict[str, Any]  # a number by each metric's name, and "intervals": [low, high] by name


class Tally(NamedTuple):
    """The counts of each reply, and the function from their sums to scores."""

    counts: Float[np.ndarray, "replies counts"]
    finish: Callable[[Sums], Mapping[str, Float[np.ndarray, " samples"]]]

    def of(self, rows: slice | np.ndarray) -> "Tally":
        return Tally(self.counts[rows], self.finish)


def means(scale: float = 100, **values: Sequence[float] | np.ndarray) -> Tally:
    """A tally of metrics that are each the mean of a value for every reply."""
    counts = np.array(list(values.values()), float).T
    return Tally(
        np.column_stack([counts, np.ones(len(counts))]),
        lambda sums: dict(zip(values, scale * sums[:, :-1].T / sums[:, -1], strict=True)),
    )


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, or zero where there is nothing to divide by."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def resample(tallies: Iterable[Tally], conversations: Int[np.ndarray, " replies"]) -> Resamples:
    """Scores bootstrap resamples of whole conversations, since their turns are alike.

    The draws are the same for every system, so the difference of two is a paired bootstrap.
    """
    tallies = list(tallies)
    counts = np.hstack([tally.counts for tally in tallies])
    groups = np.unique(conversations, return_inverse=True)[1]
    size = groups.max() + 1
    grouped = np.column_stack([np.bincount(groups, column, size) for column in counts.T])
    random = np.random.default_rng(0)
    draws = (
        np.bincount(random.integers(size, size=size), minlength=size) for _ in range(RESAMPLES)
    )
    sums = np.stack([grouped.sum(0), *(draw.astype(float) @ grouped for draw in draws)])

    ends = np.cumsum([tally.counts.shape[1] for tally in tallies])
    parts = zip(tallies, np.split(sums, ends[:-1], axis=1), strict=True)
    return {name: x for tally, part in parts for name, x in tally.finish(part).items()}


def summarise(samples: Resamples) -> Scores:
    """Each score with its 95% interval."""
    intervals = {name: np.percentile(x[1:], [2.5, 97.5]).tolist() for name, x in samples.items()}
    return {name: float(x[0]) for name, x in samples.items()} | {"intervals": intervals}


def difference(ours: Resamples, theirs: Resamples) -> Scores:
    """The paired differences with intervals, and under "p" their two-sided p-values."""
    # Rounded, so that a tie is not broken by the last bits.
    samples = {m: (ours[m] - theirs[m]).round(9) + 0.0 for m in ours if m in theirs}

    def p_value(draws: np.ndarray) -> float:
        rarer = min((draws <= 0).sum(), (draws >= 0).sum())
        return min(2 * float(rarer + 1) / (len(draws) + 1), 1)

    return summarise(samples) | {"p": {metric: p_value(x[1:]) for metric, x in samples.items()}}
