"""Which examples make batch n: a pure function of the examples, the seed and n.

A batch is a few micro-batches, each from one group of examples of like size. So it
mixes long and short ones, as a shuffled batch does, while each part is padded little. Where a model
reads turn by turn, a few neighbours from one conversation stay together, and share their turns.
"""

import math
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from input_pipeline.batching.batch import CHUNK, FILLER, Batch
from input_pipeline.batching.grouping import Cost, group_by_size
from input_pipeline.batching.layout import (
    SEVERAL,
    ChannelShape,
    Shape,
    chunks_needed,
    held_once,
    lay_out,
    place,
)
from input_pipeline.tokens.examples import Examples

_MICRO_BATCHES_PER_SHAPE = 16  # with fewer, compiling a shape takes longer than it saves
_SAMPLED_SHARES = 48
_DEVIATIONS = 3  # of room for tokens above the mean: a share that overflows costs twice as much
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_LENGTH_STEP, _TOKEN_STEP = 4, 16


class MicroBatch(NamedTuple):
    """The examples that are computed together, all from one group of like size."""

    group: int
    numbers: Int[np.ndarray, " size"]  # FILLER where a group runs out


class Devices(NamedTuple):
    """How many devices share each batch, and which of them belong to this host."""

    total: int = 1
    here: slice = slice(None)  # those of this host


ONE_DEVICE = Devices()


class Plan:
    """The examples of every step, and the shapes in which they are laid out.

    `reads` names the channels to lay out, and `cost` says how dear each kind of padding is.
    """

    def __init__(
        self,
        examples: Examples,
        reads: Collection[str],
        cost: Cost,
        *,
        micro_batch_size: int,
        micro_batches: int = 1,
        max_shapes: int,
        neighbours: int = 8,
        devices: Devices = ONE_DEVICE,
        seed: int = 0,
    ) -> None:
        self.examples, self.size, self.micro_batches = examples, micro_batch_size, micro_batches
        self.devices, self.seed = devices, seed
        self._neighbours = math.gcd(neighbours, self.size) if "turns" in reads else 1
        self._epoch = lru_cache(maxsize=2)(self._shuffle)
        self._lengths = {name: examples.spans(name).lengths.sum(-1) for name in channels_in(reads)}

        dims = {name: lengths.max(1) for name, lengths in self._lengths.items()}
        for name in filter(SEVERAL.__contains__, reads):
            dims[SEVERAL[name]] = np.count_nonzero(self._lengths[name], axis=1)
        affordable = len(examples) // (self.size * _MICRO_BATCHES_PER_SHAPE)
        self._groups = group_by_size(dims, cost, self.size, min(max_shapes, affordable))
        self.shapes = [self._shape(group, "topic_words" in reads) for group in self._groups]
        self.steps_per_epoch = math.ceil(len(self._epoch(0)) / micro_batches)

    def batch(self, step: int) -> list[MicroBatch]:
        """The micro-batches of a step."""
        epoch, index = divmod(step, self.steps_per_epoch)
        return self._epoch(epoch)[index * self.micro_batches : (index + 1) * self.micro_batches]

    def lay_out(self, step: int) -> list[Batch]:
        """This host's arrays for each micro-batch of a step."""
        return [
            batch
            for group, numbers in self.batch(step)
            for batch in lay_out(
                self.examples, self._fill(numbers), self.shapes[group], self.devices.here
            )
        ]

    def count(self, step: int) -> int:
        """The number of examples in a step, on all hosts together."""
        return sum(int((numbers != FILLER).sum()) for _, numbers in self.batch(step))

    def __iter__(self) -> Iterator[Batch]:
        """The batches of the first epoch, which hold every example once."""
        return (batch for step in range(self.steps_per_epoch) for batch in self.lay_out(step))

    def _shuffle(self, epoch: int) -> list[MicroBatch]:
        """The micro-batches of an epoch, in their order."""
        random = np.random.default_rng([self.seed, epoch])
        parts = [
            MicroBatch(index, numbers)
            for index, group in enumerate(self._groups)
            for numbers in self._deal(group, random)
        ]
        return self._mix([parts[index] for index in random.permutation(len(parts))])

    def _mix(self, parts: list[MicroBatch]) -> list[MicroBatch]:
        """Orders micro-batches so that short replies share a step with long ones.

        Left to chance, steps of only short or only long replies pull the model to and fro.
        """
        if "reply" not in self._lengths:
            return parts
        means = [self._lengths["reply"][group].mean() for group in self._groups]
        whole = len(parts) - len(parts) % self.micro_batches
        by_length = np.argsort([means[part.group] for part in parts[:whole]], kind="stable")
        strata = by_length.reshape(self.micro_batches, -1)
        strata[1::2] = strata[1::2, ::-1]
        steps = strata.T[_scattered(strata.shape[1]).argsort()]
        return [parts[index] for index in steps.ravel()] + parts[whole:]

    def _deal(self, group: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Deals a group into equally full micro-batches, so that their shape wastes little.

        Each takes one run of neighbours from each stratum of size. In the channel where that evens
        out most, the fullest so far takes the shortest, with ties left to chance.
        """
        runs = self._runs(group, random)
        tokens = np.column_stack([self._tokens(runs, channel) for channel in self._lengths])
        by_size = np.argsort(tokens.sum(1), kind="stable")
        strata = random.permuted(by_size.reshape(self.size // self._neighbours, -1), axis=1)
        loads = np.zeros((strata.shape[1], tokens.shape[1]))
        for stratum in strata[::-1]:
            channel = (loads.std(0) * tokens[stratum].std(0)).argmax()
            fullest = np.argsort(-loads[:, channel], kind="stable")
            stratum[fullest] = stratum[np.argsort(tokens[stratum, channel], kind="stable")]
            loads += tokens[stratum]
        # Any stretch of this order has strata of all sizes, and so has each device's share.
        mixed = _scattered(len(strata))
        return random.permutation(runs[strata[mixed].T].reshape(-1, self.size))

    def _runs(
        self, group: np.ndarray, random: np.random.Generator
    ) -> Int[np.ndarray, "runs neighbours"]:
        """The group, with its conversations shuffled but each in order, cut into equal runs."""
        conversations = self.examples.conversation[group]
        places = random.permutation(conversations.max() + 1)[conversations]
        ordered = group[np.lexsort((group, places))]
        padded = np.pad(ordered, (0, -len(group) % self.size), constant_values=FILLER)
        return padded.reshape(-1, self._neighbours)

    def _tokens(self, runs: np.ndarray, channel: str) -> Int[np.ndarray, " runs"]:
        """The tokens that each run of neighbours adds to a channel."""
        return held_once(self.examples, runs, channel, self._lengths[channel][runs])[0].sum(1)

    def _fill(self, numbers: np.ndarray) -> np.ndarray:
        """Adds filler rows, so that a micro-batch divides among the devices."""
        return np.pad(numbers, (0, -self.size % self.devices.total), constant_values=FILLER)

    def _shape(self, group: np.ndarray, topic_words: bool) -> Shape:
        """The shape for a group's micro-batches, judged from a sample of them."""
        rows, random = math.ceil(self.size / self.devices.total), np.random.default_rng(0)
        shares: list[np.ndarray] = []
        while len(shares) < _SAMPLED_SHARES:
            for numbers in self._deal(group, random)[:_SAMPLED_SHARES]:
                shares.extend(self._fill(numbers).reshape(-1, rows))
        sample = np.array([share for share in shares[:_SAMPLED_SHARES] if (share != FILLER).any()])

        def shape_of(channel: str, lengths: np.ndarray) -> ChannelShape:
            sequences = int(np.count_nonzero(lengths[group], axis=1).max(initial=1))
            length = round_up(lengths[group].max(initial=1), _LENGTH_STEP)
            _, needed = place(self.examples, sample, channel, lengths[sample], length)
            tokens = _enough(needed, sequences * length, rows)
            if channel != "turns":
                return ChannelShape(sequences, length, round_up(tokens, _TOKEN_STEP))
            needed = chunks_needed(channel, lengths[sample] * (sample != FILLER)[..., None])
            chunks = _enough(needed, math.ceil(length / CHUNK), rows)
            return ChannelShape(sequences, length, round_up(tokens, length), chunks)

        return Shape(
            rows, {name: shape_of(name, x) for name, x in self._lengths.items()}, topic_words
        )


def _scattered(count: int) -> Int[np.ndarray, " count"]:
    """An order in which any stretch covers the range evenly, as it does in its inverse."""
    return np.argsort(np.arange(count) * _GOLDEN_RATIO % 1)


def _enough(needed: np.ndarray, most_for_one: int, rows: int) -> int:
    """A size that holds nearly every share, going by a sample of them, and any one example."""
    expected = max(needed.max(), needed.mean() + _DEVIATIONS * needed.std())
    return math.ceil(np.clip(expected, most_for_one, rows * most_for_one))


def channels_in(reads: Collection[str]) -> list[str]:
    """The names among `reads` that stand for text."""
    return [name for name in reads if name != "topic_words"]


def round_up(size: int, step: int) -> int:
    return math.ceil(size / step) * step
