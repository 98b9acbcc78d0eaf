"""A reply, with where it came from and how far it can be trusted."""

from dataclasses import dataclass, field
from typing import Any

from dialogue_jax.replying.claims import unsupported
from input_pipeline.passages.request import Passage


@dataclass(frozen=True)
class Reply:
    """The next turn of a conversation, and the passages that were read for it, the best first."""

    text: str
    turns: tuple[str, ...] = field(default=(), repr=False)  # those that it follows
    sources: tuple[Passage, ...] = ()
    cut: bool = False  # it met its length limit
    declined: bool = False  # nothing in the library bore on the question

    @property
    def unsupported(self) -> list[str]:
        """The names and numbers of the text that are in neither the sources nor the turns."""
        if self.declined:
            return []
        return unsupported(self.text, [*self.turns, *(source.text for source in self.sources)])

    def row(self) -> dict[str, Any]:
        """The reply as plain data, as `generate` prints it."""
        return {
            "reply": self.text,
            "cut": self.cut,
            "declined": self.declined,
            "sources": [source._asdict() for source in self.sources],
            "unsupported": self.unsupported,
        }
