"""Word vectors from a word2vec or GloVe file."""

import gzip
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.errors import InputError, require

_LONGEST_WORD = 10_000


def read_vectors(path: Path, words: Collection[str]) -> dict[str, np.ndarray]:
    """Reads the vectors of some lower-case words from a word2vec or GloVe file.

    Another case stands in for a word that the file lacks.
    """
    require(path.is_file(), f"{path}: no such file")
    suffixes = [suffix.lower() for suffix in path.suffixes]
    vectors: dict[str, np.ndarray] = {}
    try:
        with gzip.open(path) if ".gz" in suffixes else path.open("rb") as file:
            binary = ".bin" in suffixes
            for spelling, values in (_binary_entries if binary else _text_entries)(file):
                word = spelling.decode(errors="replace")
                if word in words or (word.lower() in words and word.lower() not in vectors):
                    parsed = (
                        np.frombuffer(values, "<f4") if binary else np.array(values.split(), "f4")
                    )
                    vectors[word.lower()] = parsed
    except (ValueError, EOFError, gzip.BadGzipFile) as error:
        raise InputError(
            f"{path} is not a whole word2vec or GloVe file (a binary one must be named .bin)"
        ) from error
    require(vectors, f"{path} has a vector for none of the words")
    require(len({len(v) for v in vectors.values()}) == 1, f"{path} has vectors of different sizes")
    return vectors


def _binary_entries(file: Any) -> Iterator[tuple[bytes, bytes]]:
    count, depth = map(int, file.readline(_LONGEST_WORD).split())
    for _ in range(count):
        letters = itertools.islice(iter(lambda: file.read(1), b" "), _LONGEST_WORD)
        word, values = b"".join(letters), file.read(4 * depth)
        if len(values) < 4 * depth:
            raise EOFError
        yield word.lstrip(b"\n"), values


def _text_entries(file: Any) -> Iterator[tuple[bytes, bytes]]:
    first = file.readline()
    has_header = len(first.split()) == 2 and all(map(bytes.isdigit, first.split()))
    depth = int(first.split()[1]) if has_header else len(first.split()) - 1
    for line in file if has_header else itertools.chain([first], file):
        word, _, values = line.strip().partition(b" ")
        if word and values.count(b" ") < depth:  # GloVe has a few "words" that hold spaces
            yield word, values
