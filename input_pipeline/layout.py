"""Examples laid out as arrays, for training and live requests alike.

Tokens are packed end to end, so that dense layers do no work on padding. Two index arrays lead to
and from the padded grid that attention needs.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from input_pipeline.examples import NO_TURN, Examples
from input_pipeline.ragged import concatenated_ranges
from input_pipeline.tokenizer import PAD

FILLER = -1  # in place of an example's number: a row with no tokens and no weight
# The channels with several sequences in a row, each with the name of their count among the sizes.
SEVERAL = {"turns": "depth", "documents": "sections"}
Tensor = Any  # a NumPy array on the host, a JAX array on the device


class Text(NamedTuple):
    """The sequences of one channel. An index past the end means "none"."""

    ids: Int[Tensor, " tokens"]
    positions: Int[Tensor, " tokens"]  # within the sequence
    cells: Int[
        Tensor, " tokens"
    ]  # where in the flattened grid each belongs; of a shared turn, one place
    grid: Int[Tensor, "rows *turns length"]  # which token each cell holds

    @property
    def real(self) -> Bool[Tensor, " tokens"]:
        return self.cells < self.grid.size

    @property
    def mask(self) -> Bool[Tensor, "rows *turns length"]:
        return self.grid < len(self.ids)

    @property
    def rows(self) -> Int[Tensor, " tokens"]:
        """The row of each token; the last row for padding."""
        return self.cells.clip(max=self.grid.size - 1) // (self.grid.size // len(self.grid))


class Batch(NamedTuple):
    """What a model does not read is None."""

    examples: Int[Tensor, " rows"]
    reply: Text = None  # type: ignore[assignment]
    utterance: Text = None  # type: ignore[assignment]  # the newest turn
    dialogue: Text = None  # type: ignore[assignment]  # the history as one sequence
    earlier: Text = None  # type: ignore[assignment]  # that, without the newest turn
    turns: Text = None  # type: ignore[assignment]  # the history turn by turn, newest first
    document: Text = None  # type: ignore[assignment]
    documents: Text = None  # type: ignore[assignment]  # the reply's, then those before it
    shown: Int[Tensor, "rows history_turns"] = None  # which of `documents` each turn saw
    topic_words: Int[Tensor, "rows topic_words"] = None


class Room(NamedTuple):
    """The static size of one channel."""

    sequences: int  # of each row
    length: int
    tokens: int


class Shape(NamedTuple):
    """The static size of one device's share of a micro-batch."""

    rows: int
    rooms: dict[str, Room]
    topic_words: bool


def first_uses(texts: Int[np.ndarray, "*batch n"]) -> Int[np.ndarray, "*batch n"]:
    """For each entry, the index of the first one that equals it."""
    order = np.argsort(texts, kind="stable")
    is_new = np.diff(np.take_along_axis(texts, order, -1), prepend=NO_TURN - 1) != 0
    starts = np.maximum.accumulate(is_new * np.arange(texts.shape[-1]), axis=-1)
    return np.take_along_axis(np.take_along_axis(order, starts, -1), order.argsort(), -1)


def place(
    examples: Examples, numbers: Int[np.ndarray, " rows"], channel: str, lane: int
) -> Int[np.ndarray, "rows sequences"]:
    """Where each sequence starts among the packed tokens.

    A turn that several examples have is held once. Turns are read by recurrent layers, which run
    along lanes of `lane` tokens side by side, so none may cross from one lane to the next: they
    are placed by first fit, the longest first.
    """
    real = (numbers != FILLER)[:, None]
    lengths = (examples[numbers].spans(channel).lengths.sum(-1) * real).ravel()
    if channel != "turns":
        return (lengths.cumsum() - lengths).reshape(len(numbers), -1)
    first = first_uses(np.where(real, examples.history[numbers], NO_TURN).ravel())
    lengths *= first == np.arange(len(first))
    starts, used = np.zeros_like(lengths), np.zeros_like(lengths)
    for turn in np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]:
        first_fit = (used <= lane - lengths[turn]).argmax()
        starts[turn] = first_fit * lane + used[first_fit]
        used[first_fit] += lengths[turn]
    return starts[first].reshape(len(numbers), -1)


def lay_out(
    examples: Examples, numbers: Int[np.ndarray, " rows*devices"], shape: Shape
) -> Iterator[Batch]:
    """The examples as one batch, or as several in the rare case that their tokens overflow it.

    Each device's share is laid out on its own, and the shares are joined along the first axis of
    every array.
    """
    dealt = numbers.reshape(-1, shape.rows)
    try:
        shares = [_share(examples, share, shape) for share in dealt]
    except OverflowError:
        counts = (dealt != FILLER).cumsum(1)
        if counts.max() == 1:
            raise
        first_half = counts.ravel() <= counts.max() // 2
        for half in (first_half, ~first_half):
            yield from lay_out(examples, np.where(half, numbers, FILLER), shape)
    else:
        yield _join(shares)


def in_order(results: Iterable[tuple[Int[np.ndarray, " rows"], Tensor]]) -> np.ndarray:
    """From each batch's example numbers and a result for each row, to one for each example."""
    numbers, values = (np.concatenate(column) for column in zip(*results, strict=True))
    return values[np.argsort(numbers)[np.count_nonzero(numbers == FILLER) :]]


def _share(examples: Examples, numbers: Int[np.ndarray, " rows"], shape: Shape) -> Batch:
    chosen = examples[numbers]
    texts = {name: _text(examples, numbers, name, room) for name, room in shape.rooms.items()}
    topic_words = chosen.topic_pieces[chosen.topic] if shape.topic_words else None
    shown = chosen.documents_in_turn()[1] if "documents" in texts else None
    return Batch(numbers.astype(np.int32), **texts, shown=shown, topic_words=topic_words)


def _text(examples: Examples, numbers: Int[np.ndarray, " rows"], channel: str, room: Room) -> Text:
    starts, spans = (part[:, : room.sequences] for part in examples[numbers].spans(channel))
    spans = spans * (numbers != FILLER)[:, None, None]
    lengths = spans.sum(-1).ravel()
    places = place(examples, numbers, channel, room.length)[:, : room.sequences]
    slots = concatenated_ranges(places.ravel(), lengths)
    if slots.max(initial=0) >= room.tokens:
        raise OverflowError(channel)
    cells = concatenated_ranges(np.arange(len(lengths)) * room.length, lengths)
    ids = examples.tokens.values[concatenated_ranges(starts.ravel(), spans.ravel())]

    def scatter(values: np.ndarray, at: np.ndarray, size: int, padding: int) -> np.ndarray:
        result = np.full(size, padding, np.int32)
        result[at] = values
        return result

    grid_size = len(lengths) * room.length
    grid = scatter(slots, cells, grid_size, room.tokens).reshape(len(numbers), -1, room.length)
    return Text(
        ids=scatter(ids, slots, room.tokens, PAD),
        positions=scatter(cells % room.length, slots, room.tokens, 0),
        cells=scatter(cells, slots, room.tokens, grid_size),
        grid=grid if channel in SEVERAL else grid[:, 0],
    )


def _join(shares: list[Any]) -> Any:
    if isinstance(shares[0], tuple):
        return type(shares[0])(*(_join(list(parts)) for parts in zip(*shares, strict=True)))
    return None if shares[0] is None else np.concatenate(shares)
