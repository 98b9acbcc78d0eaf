"""DailyDialog (Li et al. 2017): everyday conversations written for learners of English."""

from collections.abc import Iterator
from pathlib import Path

from input_pipeline.corpora.archive import find
from input_pipeline.reading.conversation import Conversation
from input_pipeline.reading.formats.eou import read_eou
from input_pipeline.storage.files import all_lines

_FILE_NAMES = {"train": "train", "valid": "validation", "test": "test"}


def splits(folder: Path) -> dict[str, Iterator[Conversation]]:
    return {
        split: read_eou(path, all_lines(path))
        for split, name in _FILE_NAMES.items()
        for path in find(folder, f"dialogues_{name}.txt")
    }
