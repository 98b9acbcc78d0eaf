"""DailyDialog (Li et al. 2017): everyday conversations written for learners of English."""

from collections.abc import Iterator
from pathlib import Path

from input_pipeline.conversation import Conversation
from input_pipeline.corpora.archive import find
from input_pipeline.files import all_lines
from input_pipeline.formats.eou import read_eou

_FILE_NAMES = {"train": "train", "valid": "validation", "test": "test"}


def splits(folder: Path) -> dict[str, Iterator[Conversation]]:
    return {
        split: read_eou(path, all_lines(path))
        for split, name in _FILE_NAMES.items()
        for path in find(folder, f"dialogues_{name}.txt")
    }
