"""Shapes for requests that arrive one by one, and cannot wait for a compiler."""

import math
from collections.abc import Collection, Iterator

import numpy as np

from input_pipeline.batching.batch import CHUNK, FILLER, Batch
from input_pipeline.batching.layout import ChannelShape, Shape, lay_out, place
from input_pipeline.batching.plan import channels_in, round_up
from input_pipeline.tokens.examples import NO_TURN, Examples

ROWS = (1, 4, 16, 32)
# Of the limits, the share that several requests seldom pass on average.
_USUAL_SHARE, _USUAL_SHARE_OF_TURNS = 0.5, 0.2
_USUAL_TURNS = 16
_BUCKET_TOKENS, _BUCKET_BINS = 64, 2


def max_shape(examples: Examples, reads: Collection[str], rows: int = 1) -> Shape:
    """A shape that holds any one request with about as many turns, so that it seldom changes.

    Several long requests may overflow it, and are then laid out in more than one batch.
    """
    sections = int(np.count_nonzero(examples.spans("documents").lengths.sum(-1), axis=1).max())
    # A generous limit on the history costs nothing until a conversation is that long.
    depth, turns = int((examples.history != NO_TURN).sum(1).max()), _USUAL_TURNS
    while turns < depth:
        turns *= 2
    turns = min(turns, examples.limits.history_turns)

    def shape_of(channel: str) -> ChannelShape:
        sequences = {"turns": turns, "documents": sections}.get(channel, 1)
        length = examples.most_tokens(channel, turns)
        share = _USUAL_SHARE_OF_TURNS if channel == "turns" else _USUAL_SHARE
        held = max(sequences, math.ceil(rows * sequences * share))
        chunks = math.ceil(rows * _USUAL_SHARE) * math.ceil(length / CHUNK)
        return ChannelShape(sequences, length, held * length, chunks)

    return Shape(
        rows, {name: shape_of(name) for name in channels_in(reads)}, "topic_words" in reads
    )


def bucketed_shape(example: Examples, reads: Collection[str]) -> Shape:
    """A shape with little padding for one request, out of a few dozen that are possible."""

    def shrunk(channel: str, size: ChannelShape) -> ChannelShape:
        lengths = example.spans(channel).lengths.sum(-1)[None]
        if channel == "turns":
            _, (end,) = place(example, np.zeros((1, 1), int), channel, lengths, size.length)
            return size._replace(tokens=min(round_up(end, _BUCKET_BINS * size.length), size.tokens))
        length = min(round_up(lengths.max(initial=1), _BUCKET_TOKENS), size.length)
        return ChannelShape(size.sequences, length, size.sequences * length)

    largest = max_shape(example, reads)
    return largest._replace(
        channels={name: shrunk(name, x) for name, x in largest.channels.items()}
    )


def live_batches(examples: Examples, reads: Collection[str]) -> Iterator[Batch]:
    """Lays any number of requests out in the largest shapes, with one of `ROWS` as their rows."""
    for start in range(0, len(examples), ROWS[-1]):
        rows = next(n for n in ROWS if n >= min(len(examples) - start, ROWS[-1]))
        numbers = start + np.arange(rows)
        numbers[numbers >= len(examples)] = FILLER
        yield from lay_out(examples, numbers, max_shape(examples, reads, rows))


def batch_of_one(example: Examples, shape: Shape) -> Batch:
    """Lays one example out in the given shape."""
    (batch,) = lay_out(example, np.arange(1), shape)
    return batch


def live_batch(example: Examples, reads: Collection[str]) -> Batch:
    """Lays one example out in the largest shape, which any other like it shares."""
    return batch_of_one(example, max_shape(example, reads))
