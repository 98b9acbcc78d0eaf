"""A conversation at the terminal."""

import contextlib
import importlib
import logging
import re
import sys
from dataclasses import replace
from typing import TextIO

import numpy as np

from dialogue_jax.replying.explanation import Explanation
from dialogue_jax.replying.reply import Reply
from dialogue_jax.replying.responder import Responder
from input_pipeline.errors import InputError, require, require_known
from input_pipeline.passages.request import Passage
from input_pipeline.tokens.examples import Examples

logger = logging.getLogger(__name__)

COMMANDS = {
    "/reset": "forget the conversation",
    "/document": "answer from the FILE or FOLDER that follows, or with none, from no document",
    "/sources": "show every passage that was read for the last reply, the best first",
    "/why": "show what the last reply drew on",
    "/help": "list these; to start a message with a slash, write two",
    "/quit": "leave, as Ctrl-D does",
}
_WORDS_SHOWN = 3
_SOURCE_WIDTH = 160  # characters of the best passage, under each reply
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a terminal would obey these


class Chat:
    """Prints replies to standard output, and where each came from to standard error."""

    def __init__(self, responder: Responder, encoding: str) -> None:
        self._responder, self._encoding = responder, encoding
        self._turns = list[str]()
        self._last: tuple[Reply, Examples, np.ndarray] | None = None  # with its request and tokens

    def run(self) -> None:
        if sys.stdin.isatty():
            with contextlib.suppress(ImportError):  # Windows edits lines without it
                importlib.import_module("readline")
            logger.info("/help lists the commands.")
        while (line := _next_line()).split()[:1] != ["/quit"]:
            try:
                if line.startswith("/") and not line.startswith("//"):
                    self._obey(*line.partition(" ")[::2])
                elif line:
                    self._say(line.removeprefix("/"))
            except (InputError, OSError) as error:  # the conversation is worth keeping
                if not sys.stdin.isatty():
                    raise
                logger.error("%s", error)

    def _say(self, text: str) -> None:
        responder, turns = self._responder, [*self._turns, text]
        (request,) = responder.prepare([{"turns": turns}])
        (tokens,) = responder.writer()(request.example)
        reply = responder.finish(request, tokens)
        self._turns, self._last = [*turns, reply.text], (reply, request.example, tokens)
        _show(reply.text)
        for note in notes_on(reply):
            _show(f"  {note}", sys.stderr)

    def _obey(self, command: str, argument: str) -> None:
        require_known("command", command, COMMANDS)
        if command == "/reset":
            self._turns, self._last = [], None
        elif command == "/document":
            self._answer_from(argument.strip().strip("'\""))  # a dropped file comes quoted
        elif command == "/help":
            print("\n".join(f"{name:<10} {meaning}" for name, meaning in COMMANDS.items()))
        else:
            _show(self._account(command))

    def _answer_from(self, location: str) -> None:
        require(location != "-", "the document must be a file")
        if location:
            self._responder = self._responder.with_library(location, self._encoding)
        else:
            self._responder = replace(self._responder, library=None)

    def _account(self, command: str) -> str:
        if self._last is None:
            raise InputError("there is no reply to explain yet")
        reply, example, tokens = self._last
        if command == "/why" and not reply.declined:
            return format_explanation(self._responder.account_for(example, tokens))
        return "\n".join(map(_cited, reply.sources)) or "No passage was read."


def notes_on(reply: Reply) -> list[str]:
    """The start of a reply's best passage, and what is unsupported."""
    best = map(_cited, reply.sources[:1])
    notes = [x if len(x) <= _SOURCE_WIDTH else f"{x[:_SOURCE_WIDTH]}…" for x in best]
    if reply.unsupported:
        notes.append(f"Unsupported: {', '.join(reply.unsupported)}")
    return notes


def format_explanation(explanation: Explanation) -> str:
    """What was read, and for each word of the reply, the words that it weighed most."""
    sources, pointed = explanation["sources"], explanation["pointed"]
    lines = [
        f"{x['label']} ({np.mean(x['total'] or [0]):.0%}): {' '.join(''.join(x['words']).split())}"
        for x in sources
    ]
    for n, word in enumerate(explanation["words"]):
        pairs = [pair for x in sources for pair in zip(x["weights"][n], x["words"], strict=True)]
        heaviest = sorted(pairs, reverse=True)[:_WORDS_SHOWN]
        causes = ", ".join(f"{text.strip()} {weight:.0%}" for weight, text in heaviest if weight)
        share = f"{pointed[n]:4.0%} {explanation['pointed_label']}  " if pointed else ""
        lines.append(f"  {word.strip():<16}{share}{causes}".rstrip())
    return "\n".join(lines)


def _cited(source: Passage) -> str:
    return f"[{source.document}] {' '.join(source.text.split())}"


def _show(text: str, file: TextIO | None = None) -> None:
    print(_CONTROL.sub("", text), file=file, flush=True)


def _next_line() -> str:
    try:
        return input("> " if sys.stdin.isatty() else "").strip()
    except EOFError:
        return "/quit"
    except UnicodeDecodeError as error:
        raise InputError(f"the input is not {error.encoding} text") from None
