"""EmpatheticDialogues (Rashkin et al. 2019): one tells of a feeling, and another responds."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from input_pipeline.corpora.archive import find
from input_pipeline.errors import require
from input_pipeline.reading.conversation import SPLITS, Conversation
from input_pipeline.storage.files import read_lines

_CONVERSATION, _UTTERANCE = 0, 5


def splits(folder: Path) -> dict[str, Iterator[Conversation]]:
    return {split: _read(path) for split in SPLITS for path in find(folder, f"{split}.csv")}


def _read(path: Path) -> Iterator[Conversation]:
    for _, rows in itertools.groupby(_rows(path), key=lambda row: row[_CONVERSATION]):
        yield Conversation.of(row[_UTTERANCE].replace("_comma_", ",") for row in rows)


def _rows(path: Path) -> Iterator[list[str]]:
    # Not real CSV: quotes are plain text, and a parser that honours them swallows rows.
    for number, line in itertools.islice(read_lines(path), 1, None):
        row = line.split(",")
        require(len(row) > _UTTERANCE, f"{path.name}, line {number}: the row has no utterance")
        yield row
