"""Many sequences in two flat arrays, which can be memory-mapped."""

import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Int, Shaped


def open_array(path: Path) -> np.ndarray:
    """Maps a saved array into memory, without reading it."""
    # A plain view, because slicing the memmap subclass is several times slower.
    return np.asarray(np.load(path, mmap_mode="r"))


def concatenated_ranges(
    starts: Int[np.ndarray, " ranges"], lengths: Int[np.ndarray, " ranges"]
) -> Int[np.ndarray, " total"]:
    """The numbers of `range(start, start + length)` for each pair, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


@dataclass(frozen=True)
class Ragged:
    """Sequences of unequal length. The nth is `values[offsets[n] : offsets[n + 1]]`."""

    values: Shaped[np.ndarray, " values"]
    offsets: Int[np.ndarray, " sequences+1"]

    @classmethod
    def of(cls, sequences: Iterable[Iterable[int]], typecode: str) -> Self:
        values, offsets = array.array(typecode), array.array("q", [0])
        for sequence in sequences:
            values.extend(sequence)
            offsets.append(len(values))
        return cls(np.asarray(values), np.asarray(offsets))

    @classmethod
    def open(cls, stem: Path) -> Self:
        return cls(*(open_array(stem.with_suffix(f".{p}.npy")) for p in ("values", "offsets")))

    def save(self, stem: Path) -> None:
        np.save(stem.with_suffix(".values.npy"), self.values)
        np.save(stem.with_suffix(".offsets.npy"), self.offsets)

    @cached_property
    def lengths(self) -> Int[np.ndarray, " sequences"]:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))
