"""Moves between a text's packed tokens, for dense layers, and its padded grid, for attention."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped

from input_pipeline.batching.batch import CHUNK, Packed, Text, Turns
from input_pipeline.tokens.tokenizer import BOS, PAD


def pad(x: Shaped[Array, "tokens ..."], text: Packed) -> Shaped[Array, "rows ..."]:
    """Moves a value for each packed token into the grid, whose empty cells get zeros."""
    if isinstance(text, Turns):  # rows may share a turn, so this is no permutation
        return jnp.take(x, text.grid, axis=0, fill_value=0)
    return _move(x, text.grid.ravel(), text.cells).reshape(*text.grid.shape, *x.shape[1:])


def pack(x: Shaped[Array, "rows length ..."], text: Text) -> Shaped[Array, "tokens ..."]:
    """Moves a value for each cell of the grid back to the packed tokens."""
    return _move(x.reshape(text.grid.size, *x.shape[2:]), text.cells, text.grid.ravel())


@jax.custom_vjp
def _move(x: Array, index: Array, inverse: Array) -> Array:
    return jnp.take(x, index, axis=0, mode="fill", fill_value=0)


# The gradient of a gather is a slow scatter, but that of a permutation is its inverse.
_move.defvjp(
    lambda x, index, inverse: (_move(x, index, inverse), (inverse, index)),
    lambda indices, gradient: (_move(gradient, *indices), None, None),
)


def join(first: Text, second: Text, second_leads: bool = False) -> Text:
    """Joins each row of `first` with that of `second`, and their packed tokens likewise.

    With `second_leads`, positions are counted as if `second` came first.
    """
    if second_leads:
        positions = [first.positions + second.mask.sum(1)[first.rows], second.positions]
    else:
        positions = [first.positions, second.positions + first.mask.sum(1)[second.rows]]
    tokens, (rows, left), right = len(first.ids), first.grid.shape, second.grid.shape[1]
    no_token, no_cell = tokens + len(second.ids), rows * (left + right)
    cells = (first.cells + first.rows * right, second.cells + (second.rows + 1) * left)
    return Text(
        ids=jnp.concatenate([first.ids, second.ids]),
        positions=jnp.concatenate(positions),
        cells=jnp.where(
            jnp.concatenate([first.real, second.real]), jnp.concatenate(cells), no_cell
        ),
        grid=jnp.hstack([jnp.where(first.mask, first.grid, no_token), second.grid + tokens]),
    )


def left_aligned(joined: Text) -> Text:
    """The same text, with each row's tokens in order at its start and all padding at its end."""
    cells = jnp.where(joined.real, joined.rows * joined.length + joined.positions, joined.cells)
    grid = jnp.full(joined.grid.size, len(cells)).at[cells].set(jnp.arange(len(cells)), mode="drop")
    return joined._replace(cells=cells, grid=grid.reshape(joined.grid.shape))


def unpacked(mask: Bool[Array, "rows length"], ids: Int[Array, "rows length"] | int = PAD) -> Text:
    """A text with a token for every cell of its grid, padding included."""
    index = jnp.arange(mask.size)
    cells, ids = jnp.where(mask.ravel(), index, mask.size), jnp.broadcast_to(ids, mask.shape)
    return Text(ids.ravel(), index % mask.shape[1], cells, cells.reshape(mask.shape))


def each_turn(turns: Turns) -> Text:
    """The same tokens with a row for each turn, in which to work on that turn alone.

    Only one of the rows that share a turn is packed again, and only that one has a gradient.
    """
    return Text(turns.ids, turns.positions, turns.cells, turns.grid.reshape(-1, turns.length))


def nth_sequence(
    x: Shaped[Array, "tokens features"], text: Packed, rows: int, n: int
) -> tuple[Shaped[Array, "cells features"], Text]:
    """The nth turn or document of each of `rows` examples: its part of `x`, and it as a text."""

    def nth(grid: Array) -> Array:
        return grid.reshape(rows, -1, text.length, *grid.shape[text.grid.ndim :])[:, n]

    chosen = unpacked(nth(text.mask), nth(pad(text.ids, text)))
    return nth(pad(x, text)).reshape(len(chosen.ids), -1), chosen


def in_chunks(turns: Turns) -> tuple[Int[Array, "turns chunks chunk"], Text]:
    """For each age of turn, the tokens of each chunk, and a text whose tokens are those chunks."""
    (rows, _, length), none = turns.grid.shape, len(turns.ids)
    grid = jnp.pad(turns.grid, ((0, 0), (0, 0), (0, -length % CHUNK)), constant_values=none)

    def of_one_age(grid: Int[Array, "rows length"], cells: Int[Array, " chunks"]) -> tuple:
        grid = grid.reshape(-1, CHUNK)
        is_used = grid[:, 0] < none
        which = jnp.where(is_used, is_used.cumsum() - 1, len(cells)).reshape(rows, -1)
        return jnp.take(grid, cells, axis=0, fill_value=none), Text(cells, None, cells, which)

    return jax.vmap(of_one_age, (1, 0))(grid, turns.chunks)


def shift_right(reply: Text) -> Text:
    """The token before each of a reply's, which the decoder reads to predict it."""
    return reply._replace(ids=jnp.where(reply.positions == 0, BOS, jnp.roll(reply.ids, 1)))


def one_step(ids: Int[Array, "rows hypotheses"], position: Int[Array, ""]) -> Text:
    """A decoding step as a text, in which the hypotheses of a row are its tokens."""
    cells = jnp.arange(ids.size)
    return Text(ids.ravel(), jnp.full(ids.size, position), cells, cells.reshape(ids.shape))


def consecutive(ids: Int[Array, "rows tokens"], position: Int[Array, ""]) -> Text:
    """A stretch of each row's reply as a text, whose first token is at `position`."""
    return one_step(ids, position)._replace(positions=position + jnp.indices(ids.shape)[1].ravel())
