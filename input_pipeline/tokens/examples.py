"""Examples as tables of text numbers, and the token sequences that models read from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int

from input_pipeline.settings import DataSettings
from input_pipeline.tokens.cues import TURN_CUES, Cue
from input_pipeline.tokens.ragged import Ragged, concatenated_ranges
from input_pipeline.tokens.split import EMPTY, UNKNOWN_SPEAKER, Split

NO_TURN = -1
_COLUMNS = (
    "history",
    "history_documents",
    "cues",
    "document",
    "passages",
    "reply",
    "topic",
    "conversation",
    "turn",
)


class Spans(NamedTuple):
    """Stretches of the token array. A sequence is its spans, end to end."""

    starts: Int[np.ndarray, "examples sequences spans"]
    lengths: Int[np.ndarray, "examples sequences spans"]


@dataclass(frozen=True)
class Examples:
    """Replies, each with the turns and the document that it follows from."""

    split: Split
    tokens: Ragged  # of each text of the split and then of each cue, followed by EOS
    limits: DataSettings
    reply_tokens: int
    topic_pieces: Int[np.ndarray, "topics topic_words"]
    history: Int[np.ndarray, "examples history_turns"]  # newest first, then NO_TURN
    history_documents: Int[np.ndarray, "examples history_turns"]  # on show at each of those
    cues: Int[np.ndarray, "examples history_turns"]  # the `Cue` before each of those
    document: Int[np.ndarray, " examples"]
    # What is read of it: the start and stop of each passage and, in a prompt, the `Cue` before it.
    passages: Int[np.ndarray, "examples passages _"]
    reply: Int[np.ndarray, " examples"]
    topic: Int[np.ndarray, " examples"]
    conversation: Int[np.ndarray, " examples"]
    turn: Int[np.ndarray, " examples"]  # the reply's place among all turns of the split

    @classmethod
    def of(
        cls,
        split: Split,
        turns: Int[np.ndarray, " examples"],
        tokens: Ragged,
        limits: DataSettings,
        topic_pieces: Int[np.ndarray, "topics topic_words"],
        turn_topics: Int[np.ndarray, " turns"],
    ) -> Self:
        """One example for each of `turns`, with that turn as the reply."""
        texts, firsts = split.conversations.values, split.conversations.offsets
        conversation = np.searchsorted(firsts, turns, side="right") - 1
        earlier = turns[:, None] - 1 - np.arange(limits.history_turns)
        history = np.where(earlier >= firsts[conversation, None], texts[earlier.clip(0)], NO_TURN)
        documents = split.documents[turns]
        shown = documents[:, None] if limits.private_documents else split.documents[earlier.clip(0)]
        history_documents = np.where(history == NO_TURN, NO_TURN, shown)
        if limits.document_as_turn:
            rows = np.flatnonzero(documents != EMPTY)
            oldest = (history[rows] != NO_TURN).sum(1).clip(max=limits.history_turns - 1)
            history[rows, oldest] = documents[rows]
        return cls(
            split,
            tokens,
            limits,
            limits.reply_tokens or limits.turn_tokens,
            topic_pieces,
            history,
            history_documents,
            _turn_cues(split, turns, earlier, limits.form),
            documents,
            np.broadcast_to([0, limits.document_tokens], (len(turns), 1, 2)),
            texts[turns],
            turn_topics[turns],
            conversation,
            turns,
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Joins several sets of examples from one split."""
        columns = {name: np.concatenate([getattr(x, name) for x in parts]) for name in _COLUMNS}
        return replace(parts[0], **columns)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.reply)

    def __getitem__(self, rows: slice | list[int] | np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    @property
    def uses_prompt_form(self) -> bool:
        return self.limits.form == "prompt"

    def spans(self, channel: str) -> Spans:
        """The sequences of one of `Batch`'s text channels."""
        match channel:
            case "turns":
                return _side_by_side(
                    self._cues(self.cues * (self.history != NO_TURN)), self.words_of_turns()
                )
            case "utterance":
                if self.uses_prompt_form:
                    return self._joined(slice(1))
                return self.words_of_turns(slice(1))
            case "document":
                return (
                    self._marked_passages() if self.uses_prompt_form else self.words_of_passages()
                )
            case "documents":
                return self._passages(self.documents_in_turn()[0])
            case "dialogue":
                return self._joined(slice(None, None, -1))
            case "earlier":
                return self._joined(slice(None, 0, -1))
            case "reply":
                with_end = self.tokens.lengths[self.reply]
                lengths = np.where(with_end - 1 > self.reply_tokens, self.reply_tokens, with_end)
                return Spans(self.tokens.offsets[self.reply, None, None], lengths[:, None, None])
        raise KeyError(channel)

    def words_of_turns(self, ages: slice = slice(None)) -> Spans:
        """What is read of each turn, without its cue. The end of a long one asks the question."""
        turns = self.history[:, ages]
        starts, lengths = self._cut(turns, self.limits.turn_tokens)
        if self.limits.long_turns == "start":
            return Spans(starts, lengths)
        is_said = turns != self.document[:, None]  # and not a document pinned among the turns
        skipped = (self.tokens.lengths[turns] - 1 - self.limits.turn_tokens).clip(0) * is_said
        return Spans(starts + skipped[..., None], lengths)

    def words_of_passages(self) -> Spans:
        """What is read of the document, without cues."""
        return self._passages(self.document[:, None])

    def places_read(self) -> Int[np.ndarray, " tokens"]:
        """Where the tokens that are read of the document and the turns lie in the token array."""
        parts = self.words_of_passages(), self.words_of_turns()
        return np.concatenate([concatenated_ranges(*map(np.ravel, spans)) for spans in parts])

    def turn_identities(self) -> Int[np.ndarray, "examples history_turns"]:
        """A number for each turn, which is equal for the same turn with the same cue."""
        return np.where(self.history == NO_TURN, NO_TURN, self.history * len(Cue) + self.cues)

    def most_tokens(self, channel: str, turns: int) -> int:
        """The longest that a sequence of a channel can be, with so many turns of history."""
        limits, turn_cues = self.limits, TURN_CUES[self.limits.form or "plain"]
        cues = self._cues(np.array([[cue or Cue.NONE for cue in turn_cues]]))
        turn = limits.turn_tokens + int(cues.lengths.max())
        marks = np.array([[Cue.FIRST, Cue.SECOND, Cue.THIRD]]) * self.uses_prompt_form
        match channel:
            case "turns" | "utterance":
                return turn + self.uses_prompt_form
            case "dialogue" | "earlier":
                return turns * (turn + 1)
            case "document" | "documents":
                return limits.document_tokens + int(self._cues(marks).lengths.sum())
        return self.reply_tokens + 1

    def documents_in_turn(
        self,
    ) -> tuple[
        Int[np.ndarray, "examples 1+history_turns"], Int[np.ndarray, "examples history_turns"]
    ]:
        """The reply's document and each that went before it, and which was on show at each turn."""
        shown = np.column_stack([self.document, self.history_documents])
        is_new = (np.diff(shown, prepend=NO_TURN) != 0) & (shown != NO_TURN)
        new_first = np.argsort(~is_new, kind="stable")
        documents = np.take_along_axis(np.where(is_new, shown, NO_TURN), new_first, axis=1)
        return documents, is_new.cumsum(1, np.int32)[:, 1:] - 1

    def _cut(self, texts: Int[np.ndarray, "examples sequences"], limit: int) -> Spans:
        """The start of each text, up to a limit.

        An empty text is read as its EOS alone, so there is always something to attend to.
        """
        lengths = (self.tokens.lengths[texts] - 1).clip(1, limit) * (texts != NO_TURN)
        return Spans(self.tokens.offsets[texts][..., None], lengths[..., None])

    def _passages(self, documents: Int[np.ndarray, "examples sequences"]) -> Spans:
        """The passages chosen from the reply's document, and the start of any other."""
        start = np.zeros((self.passages.shape[1], 2), int)
        start[0, 1] = self.limits.document_tokens
        is_own = (documents == self.document[:, None])[..., None, None]
        whole = self._cut(documents, len(self.tokens.values))
        bounds = np.where(is_own, self.passages[:, None, :, :2], start)
        bounds = bounds.clip(max=whole.lengths[..., None])
        return Spans(whole.starts + bounds[..., 0], bounds[..., 1] - bounds[..., 0])

    def _marked_passages(self) -> Spans:
        marks = self._cues(self.passages[..., 2])
        words = Spans(*(part.swapaxes(1, 2) for part in self.words_of_passages()))
        return _end_to_end(_side_by_side(marks, words))

    def _joined(self, ages: slice) -> Spans:
        """These turns as one sequence. EOS ends each of them or, in a prompt, only the newest."""
        turns = self.history[:, ages]
        has_end = turns != NO_TURN
        if self.uses_prompt_form:
            has_end &= np.arange(self.history.shape[1])[ages] == 0
        ends = Spans(self.tokens.offsets[turns + 1, None] - 1, has_end[..., None])
        cues = self._cues(self.cues[:, ages] * (turns != NO_TURN))
        return _end_to_end(_side_by_side(cues, self.words_of_turns(ages), ends))

    def _cues(self, cues: Int[np.ndarray, "examples sequences"]) -> Spans:
        texts = np.where(cues == Cue.NONE, EMPTY, len(self.split.texts) + cues)
        return Spans(self.tokens.offsets[texts, None], self.tokens.lengths[texts, None] - 1)


def _turn_cues(
    split: Split,
    replies: Int[np.ndarray, " examples"],
    earlier: Int[np.ndarray, "examples history_turns"],
    form: str,
) -> Int[np.ndarray, "examples history_turns"]:
    """The cue before each earlier turn, which tells who said it.

    Where the data does not say who spoke, two speakers are taken to alternate.
    """
    other, own, newest = TURN_CUES[form or "plain"]
    replier, alternating = split.speakers[replies, None], (replies[:, None] - earlier) % 2 == 0
    is_own = np.where(
        replier == UNKNOWN_SPEAKER, alternating, split.speakers[earlier.clip(0)] == replier
    )
    cues = np.where(is_own, own, other).astype(np.int32)
    if newest:
        cues[:, 0] = newest
    return cues


def _side_by_side(*parts: Spans) -> Spans:
    """Each sequence of the first, continued by the same sequence of the others."""
    return Spans(*map(np.dstack, zip(*parts, strict=True)))


def _end_to_end(spans: Spans) -> Spans:
    """All of an example's sequences as one."""
    examples, sequences, count = spans.starts.shape
    return Spans(*(part.reshape(examples, 1, sequences * count) for part in spans))
