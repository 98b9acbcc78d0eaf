"""Lays examples out as a `Batch` of a given shape, for training and live requests alike.

A share is the part of a batch that one device takes. Each share is laid out on its own.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from input_pipeline.batching.batch import CHUNK, FILLER, Batch, Packed, Tensor, Text, Turns
from input_pipeline.tokens.examples import NO_TURN, Examples
from input_pipeline.tokens.ragged import concatenated_ranges
from input_pipeline.tokens.tokenizer import PAD

# The channels with several sequences for an example, each with the dimension that counts them.
SEVERAL = {"turns": "depth", "documents": "sections"}
Shares = Int[np.ndarray, "shares rows"]  # the examples of each device
Lengths = Int[np.ndarray, "shares rows sequences"]


class ChannelShape(NamedTuple):
    """The static size of one channel."""

    sequences: int  # for each example
    length: int  # of the longest sequence
    tokens: int  # of all sequences, packed
    chunks: int = 0  # that the turns of any one age fill


class Shape(NamedTuple):
    """The static size of one device's share of a micro-batch."""

    rows: int
    channels: dict[str, ChannelShape]
    topic_words: bool


def first_uses(texts: Int[np.ndarray, "*batch n"]) -> Int[np.ndarray, "*batch n"]:
    """For each entry, the index of the first entry that equals it."""
    order = np.argsort(texts, kind="stable")
    is_new = np.diff(np.take_along_axis(texts, order, -1), prepend=NO_TURN - 1) != 0
    starts = np.maximum.accumulate(is_new * np.arange(texts.shape[-1]), axis=-1)
    return np.take_along_axis(np.take_along_axis(order, starts, -1), order.argsort(), -1)


def held_once(
    examples: Examples, shares: Shares, channel: str, lengths: Lengths
) -> tuple[Int[np.ndarray, "shares all"], Int[np.ndarray, "shares all"]]:
    """The tokens that each sequence adds to its share, and which sequence holds its tokens.

    A turn that several examples have is held by the first of them.
    """
    real = (shares != FILLER)[..., None]
    added = (lengths * real).reshape(len(shares), -1)
    itself = np.broadcast_to(np.arange(added.shape[1]), added.shape)
    if channel != "turns":
        return added, itself
    turns = np.where(real, examples[shares].turn_identities(), NO_TURN)
    first = first_uses(turns.reshape(added.shape))
    return added * (first == itself), first


def place(
    examples: Examples, shares: Shares, channel: str, lengths: Lengths, bin_length: int
) -> tuple[Int[np.ndarray, "shares rows sequences"], Int[np.ndarray, " shares"]]:
    """Where each sequence starts among its share's packed tokens, and where the last ends."""
    added, holder = held_once(examples, shares, channel, lengths)
    starts = _in_bins(added, bin_length) if channel == "turns" else added.cumsum(1) - added
    return np.take_along_axis(starts, holder, 1).reshape(lengths.shape), (starts + added).max(1)


def chunks_needed(channel: str, lengths: Lengths) -> Int[np.ndarray, " shares"]:
    """The most chunks that the turns of any one age fill, in each share."""
    return (-(-lengths // CHUNK)).sum(1).max(1) * (channel == "turns")


def lay_out(
    examples: Examples,
    numbers: Int[np.ndarray, " rows*devices"],
    shape: Shape,
    devices: slice = slice(None),
) -> Iterator[Batch]:
    """Lays examples out as one batch, or as several in the rare case that they overflow it.

    The shares of these `devices` are each laid out on their own, and joined along the first axis of
    every array. All shares are measured, so that every host divides a batch alike.
    """
    shares, placed = numbers.reshape(-1, shape.rows), {}
    for channel, size in shape.channels.items():
        spans = examples[numbers].spans(channel)
        starts, lengths = (part.reshape(*shares.shape, *part.shape[1:]) for part in spans)
        lengths = lengths * (shares != FILLER)[..., None, None]
        places, ends = place(examples, shares, channel, lengths.sum(-1), size.length)
        if ends.max() > size.tokens or chunks_needed(channel, lengths.sum(-1)).max() > size.chunks:
            for half in _halves(shares):
                yield from lay_out(examples, half.ravel(), shape, devices)
            return
        placed[channel] = starts, lengths, places

    def share(device: int) -> Batch:
        chosen = examples[shares[device]]
        texts: dict[str, Any] = {
            name: _channel(
                examples,
                name,
                size,
                *(x[device, :, : size.sequences] for x in placed[name]),
            )
            for name, size in shape.channels.items()
        }
        topic_words = chosen.topic_pieces[chosen.topic] if shape.topic_words else None
        shown = chosen.documents_in_turn()[1] if "documents" in texts else None
        return Batch(shares[device].astype(np.int32), **texts, shown=shown, topic_words=topic_words)

    yield _join([share(device) for device in range(len(shares))[devices]])


def in_order(results: Iterable[tuple[Int[Tensor, " rows"], Tensor]]) -> np.ndarray:
    """Puts the rows of several batches' results in the order of their examples, without filler."""
    numbers, values = (np.concatenate(column) for column in zip(*results, strict=True))
    return values[np.argsort(numbers)[np.count_nonzero(numbers == FILLER) :]]


def _in_bins(
    lengths: Int[np.ndarray, "shares all"], bin_length: int
) -> Int[np.ndarray, "shares all"]:
    """Where each turn starts when packed into bins by first fit, the longest first."""
    order, share = np.argsort(-lengths, kind="stable"), np.arange(len(lengths))
    starts, used = np.zeros_like(lengths), np.zeros_like(lengths)
    for turn in order.T[: np.count_nonzero(lengths, axis=1).max()]:
        length = lengths[share, turn]
        first_fit = (used <= bin_length - length[:, None]).argmax(1)
        starts[share, turn] = first_fit * bin_length + used[share, first_fit]
        used[share, first_fit] += length
    return starts * (lengths > 0)


def _halves(shares: Shares) -> tuple[Shares, Shares]:
    """Divides each share's examples between two batches of the same shape."""
    counts = (shares != FILLER).cumsum(1)
    if counts.max() == 1:
        raise OverflowError("one example has more tokens than its shape has room for")
    is_first = counts <= counts.max() // 2
    return np.where(is_first, shares, FILLER), np.where(is_first, FILLER, shares)


def _channel(
    examples: Examples,
    channel: str,
    size: ChannelShape,
    starts: Int[np.ndarray, "rows sequences spans"],
    spans: Int[np.ndarray, "rows sequences spans"],
    places: Int[np.ndarray, "rows sequences"],
) -> Packed:
    """One channel of one share, whose sequences start at `places` among the packed tokens."""
    lengths = spans.sum(-1).ravel()
    slots = concatenated_ranges(places.ravel(), lengths)
    cells = concatenated_ranges(np.arange(len(lengths)) * size.length, lengths)
    ids = examples.tokens.values[concatenated_ranges(starts.ravel(), spans.ravel())]

    def scatter(values: np.ndarray, at: np.ndarray, size: int, padding: int) -> np.ndarray:
        result = np.full(size, padding, np.int32)
        result[at] = values
        return result

    grid_size = len(lengths) * size.length
    text = Text(
        ids=scatter(ids, slots, size.tokens, PAD),
        positions=scatter(cells % size.length, slots, size.tokens, 0),
        cells=scatter(cells, slots, size.tokens, grid_size),
        grid=scatter(slots, cells, grid_size, size.tokens).reshape(-1, size.length),
    )
    if channel != "turns":
        return text
    grid = text.grid.reshape(len(places), -1, size.length)
    return Turns(
        text.ids, text.positions, text.cells, grid, _chunks(grid < size.tokens, size.chunks)
    )


def _chunks(mask: Bool[np.ndarray, "rows turns length"], count: int) -> Int[np.ndarray, "turns _"]:
    """For each age of turn, the numbers of the chunks that hold tokens, padded to `count`."""
    used = mask[..., ::CHUNK].swapaxes(0, 1).reshape(mask.shape[1], -1)
    first = np.argsort(~used, kind="stable")[:, :count]
    return np.where(np.take_along_axis(used, first, 1), first, used.shape[1]).astype(np.int32)


def _join(shares: list[Any]) -> Any:
    """Joins the shares of several devices along the first axis of every array."""
    if isinstance(shares[0], tuple):
        return type(shares[0])(*(_join(list(parts)) for parts in zip(*shares, strict=True)))
    return None if shares[0] is None else np.concatenate(shares)
