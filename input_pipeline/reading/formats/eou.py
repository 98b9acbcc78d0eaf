"""A conversation a line, each turn ended by `__eou__`."""

from collections.abc import Iterator
from pathlib import Path

from input_pipeline.errors import located, require
from input_pipeline.reading.conversation import Conversation
from input_pipeline.storage.files import Lines

END_OF_TURN = "__eou__"


def read_eou(path: Path, lines: Lines) -> Iterator[Conversation]:
    """Reads a conversation from each line, in which `__eou__` ends every turn."""
    for number, line in lines:
        if line.strip():
            with located(path, number):
                require(END_OF_TURN in line, f"no {END_OF_TURN}; is a conversation on two lines?")
                turns = line.rstrip().removesuffix(END_OF_TURN).split(END_OF_TURN)
                conversation = Conversation.of(turns).checked()
            yield conversation
