"""A trained model, ready to reply."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Int, PyTree
from ml_collections import ConfigDict

from dialogue_jax import registry
from dialogue_jax.config import Changes, override, settings_of
from dialogue_jax.decoding.writer import Writer
from dialogue_jax.hardware import backend
from dialogue_jax.layers.products import with_transposed_kernels
from dialogue_jax.model import DialogueModel
from dialogue_jax.replying.explanation import Explanation, explain
from dialogue_jax.replying.reply import Reply
from dialogue_jax.run.checkpoints import load_params
from dialogue_jax.run.folder import RunFolder
from dialogue_jax.settings import Settings
from input_pipeline.errors import require
from input_pipeline.library.document import Document
from input_pipeline.library.library import Library, open_library
from input_pipeline.passages.request import Grounded, Request, Requests
from input_pipeline.preparation.preprocessor import Preprocessor
from input_pipeline.reading.conversation import Conversation
from input_pipeline.reading.formats.records import conversation_of
from input_pipeline.storage import paths
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.quoting import text_of
from input_pipeline.tokens.tokenizer import EOS

logger = logging.getLogger(__name__)

TextOrPath = str | os.PathLike | None  # a string is always the document itself
Conversations = Iterable[Conversation | Mapping[str, Any]]
_OPEN_TO_CHANGE = (
    "decode.",
    "precision",
    "data.source",
    "data.library",
    "data.not_found",
    "data.dir",
    "data.encoding",
    "data.columns",
)


@dataclasses.dataclass(frozen=True, repr=False)
class Responder:
    """A trained model, ready to reply.

    Each method takes any field of `DecodeSettings` as a keyword, such as `beam_size=5`.
    """

    settings: Settings
    preprocessor: Preprocessor
    model: DialogueModel
    weights: PyTree
    step: int  # of the checkpoint
    library: Library | Document | None = None  # for conversations that bring no document

    @property
    def reads_documents(self) -> bool:
        return self.model.reads_documents or self.settings.data.document_as_turn

    def with_library(self, location: str | os.PathLike, encoding: str = "utf-8") -> Self:
        """The same model, answering from a folder of articles or from one file."""
        library = open_library(location, encoding, self.settings.data.dir)
        if not self.reads_documents:
            logger.warning("This model reads no document, so its replies will not depend on yours")
        return dataclasses.replace(self, library=library if self.reads_documents else None)

    def reply(self, turns: Sequence[str], document: TextOrPath = None, **decoding: Any) -> str:
        """The text of the next turn of one conversation."""
        return self.respond(turns, document, **decoding).text

    def replies(self, conversations: Conversations, **decoding: Any) -> list[str]:
        """The text of the next turn of each conversation, given in either JSON form."""
        return [reply.text for reply in self.responses(conversations, **decoding)]

    def respond(self, turns: Sequence[str], document: TextOrPath = None, **decoding: Any) -> Reply:
        """The next turn of one conversation, with its sources."""
        if isinstance(document, os.PathLike):
            return self.with_library(document).respond(turns, **decoding)
        return self.responses([{"turns": turns, "document": document}], **decoding)[0]

    def responses(self, conversations: Conversations, **decoding: Any) -> list[Reply]:
        """The next turn of each conversation, given in either JSON form, with its sources."""
        writer, requests = self.writer(**decoding), self.prepare(conversations)
        written: Iterable[np.ndarray] = writer(requests.examples) if requests.examples else []
        return [self.finish(*pair) for pair in zip(requests, written, strict=True)]

    def prepare(self, conversations: Conversations) -> Requests:
        """Finds each conversation's document and what to read of it, for a writer to take."""
        read = (c if isinstance(c, Conversation) else conversation_of(c) for c in conversations)
        if not self.reads_documents:  # a long one would take time to no purpose
            read = (c.without_documents() for c in read)
        if self.library is None:
            grounded = list(map(Grounded, read))
        else:
            grounded = self.library.ground(read, self.settings.data.not_found)
        return Requests(
            grounded, self.preprocessor.requests(each.conversation for each in grounded)
        )

    def finish(self, request: Request, tokens: Int[np.ndarray, " steps"]) -> Reply:
        """Makes a reply of the tokens that a writer gave. Without EOS, it counts as cut."""
        if request.grounded.is_off_topic:
            return Reply(self.settings.data.not_found, request.turns, declined=True)
        text = self.text(tokens, request.example)
        sources = request.passages(self.preprocessor.tokenizer, text)
        return Reply(text, request.turns, sources, cut=EOS not in tokens)

    def requests(self, conversations: Conversations) -> Examples:
        """One example for each conversation, whose reply is yet to be written."""
        return self.prepare(conversations).examples

    def answer(self, examples: Examples, **decoding: Any) -> list[str]:
        """The text of the model's reply to each example of a corpus."""
        writer = self.writer(**decoding)
        replies: Iterable[np.ndarray] = writer(examples) if examples else []
        return [self.text(reply, examples[[row]]) for row, reply in enumerate(replies)]

    def text(self, reply: Int[np.ndarray, " steps"], example: Examples) -> str:
        """The text of a reply's tokens."""
        return text_of(reply, example, self.preprocessor.tokenizer)

    def explain(
        self, turns: Sequence[str], document: str | None = None, **decoding: Any
    ) -> Explanation:
        """The reply, with what the model attended to as it wrote each word."""
        example = self.requests([{"turns": turns, "document": document}])
        return self.account_for(example, self.writer(**decoding)(example)[0])

    def account_for(self, example: Examples, reply: Int[np.ndarray, " steps"]) -> Explanation:
        """The explanation of a reply that has already been written."""
        return explain(self.model, self.weights, self.preprocessor.tokenizer, example, reply)

    def writer(self, **decoding: Any) -> Writer:
        """A writer with the run's own decoding, and these changes to it."""
        settings = self.settings.decoding(**decoding)
        return Writer(self.model, self.weights, settings, self.preprocessor.tokenizer.blanks)


def weights_for_replying(params: PyTree, precision: str) -> PyTree:
    """The parameters in the dtype and the layout in which this machine replies."""
    return with_transposed_kernels(backend.cast_kernels(params, backend.reply_dtype(precision)))


def load(
    workdir: str | Path,
    checkpoint: str = "best",
    overrides: Changes | None = None,
    *,
    document: str | os.PathLike | None = None,
    encoding: str = "utf-8",
) -> Responder:
    """The model in a run folder. `overrides` may change decoding, precision and where data lies.

    `document` is the path of a folder of articles or of one file, in `encoding`, from which to
    answer conversations that bring no document. By default it is the run's `data.library`.
    """
    backend.set_up()
    run = RunFolder(workdir)
    config = override(ConfigDict(dataclasses.asdict(run.settings())), overrides or {})
    for path in overrides or {}:
        require(path.startswith(_OPEN_TO_CHANGE), f"{path} was fixed by training")
    settings = settings_of(config)
    preprocessor = run.preprocessor(settings)
    model = registry.build_model(settings.model, len(preprocessor.tokenizer))
    step, params = load_params(run.checkpoints, checkpoint)
    weights = weights_for_replying(params, settings.precision)
    responder, own = Responder(settings, preprocessor, model, weights, step), settings.data.library
    if document:
        return responder.with_library(document, encoding)
    if own and "data.library" not in (overrides or {}) and not paths.locate(own).exists():
        logger.warning("The run's library, %s, is not there; name one with --document", own)
        return responder
    return responder.with_library(own, settings.data.encoding) if own else responder
