"""What /v1/models says of the model: OpenAI's fields, and what the chat page needs to know."""

import heapq
from collections.abc import Iterable

from dialogue_jax.replying.responder import Responder
from dialogue_jax.serving.protocol import Json
from input_pipeline.library.document import Document
from input_pipeline.library.library import Library

_EXAMPLES = 3
_TITLE_WORDS = range(1, 13)  # a longer first line is a paragraph, not a title
_IDEAL_WORDS = 8  # enough to name a subject, and short enough for a phone's button


def card(responder: Responder, name: str, created: int) -> Json:
    """The description of the model that the server lists under `/v1/models`."""
    library = responder.library
    return {
        "id": name,
        "object": "model",
        "created": created,
        "owned_by": "dialogue-jax",
        "reads_documents": responder.reads_documents,
        "library": None if library is None else _summary(library),
    }


def examples(titles: Iterable[str]) -> list[str]:
    """A few messages to try: the titles that are questions, and then requests for the others."""
    usable = {title for title in titles if len(title.split()) in _TITLE_WORDS}

    def rank(title: str) -> tuple[bool, int, str]:
        return not title.endswith("?"), abs(len(title.split()) - _IDEAL_WORDS), title

    best = heapq.nsmallest(_EXAMPLES, usable, rank)
    return [x if x.endswith("?") else f"Tell me about “{x.rstrip('.:')}”" for x in best]


def _summary(library: Library | Document) -> Json:
    file = library.name if isinstance(library, Document) else None
    return {"articles": len(library), "file": file, "examples": examples(library.titles())}
