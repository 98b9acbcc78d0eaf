"""Moves between a text's packed tokens, for dense layers, and its padded grid, for attention."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped

from input_pipeline.layout import CHUNK, Text
from input_pipeline.tokenizer import BOS, PAD


def pad(x: Shaped[Array, "tokens ..."], text: Text) -> Shaped[Array, "rows ..."]:
    if text.grid.ndim == 3:  # rows may share a turn, so this is no permutation
        return jnp.take(x, text.grid, axis=0, fill_value=0)
    return _move(x, text.grid.ravel(), text.cells).reshape(*text.grid.shape, *x.shape[1:])


def pack(x: Shaped[Array, "rows ..."], text: Text) -> Shaped[Array, "tokens ..."]:
    return _move(
        x.reshape(text.grid.size, *x.shape[text.grid.ndim :]), text.cells, text.grid.ravel()
    )


@jax.custom_vjp
def _move(x: Array, index: Array, inverse: Array) -> Array:
    return jnp.take(x, index, axis=0, mode="fill", fill_value=0)


# The gradient of a gather is a slow scatter, but that of a permutation is its inverse.
_move.defvjp(
    lambda x, index, inverse: (_move(x, index, inverse), (inverse, index)),
    lambda indices, gradient: (_move(gradient, *indices), None, None),
)


def join(first: Text, second: Text, second_leads: bool = False) -> Text:
    """Each row of `first` followed by that of `second`, their tokens likewise.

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


def closed_up(joined: Text) -> Text:
    """With each token in the cell of its position, so that a row's padding is all at its end."""
    cells = jnp.where(joined.real, joined.rows * joined.length + joined.positions, joined.cells)
    grid = jnp.full(joined.grid.size, len(cells)).at[cells].set(jnp.arange(len(cells)), mode="drop")
    return joined._replace(cells=cells, grid=grid.reshape(joined.grid.shape))


def unpacked(mask: Bool[Array, "rows length"], ids: Int[Array, "rows length"] | int = PAD) -> Text:
    """A text with a token for every cell of its grid, padding included."""
    index = jnp.arange(mask.size)
    cells, ids = jnp.where(mask.ravel(), index, mask.size), jnp.broadcast_to(ids, mask.shape)
    return Text(ids.ravel(), index % mask.shape[1], cells, cells.reshape(mask.shape))


def each_sequence(text: Text) -> Text:
    """Where rows have several sequences: a row for each, in which to work on it alone.

    Only one of the rows that share a turn is packed again, and only that one has a gradient.
    """
    return text._replace(grid=text.grid.reshape(-1, text.grid.shape[-1]))


def nth_sequence(
    x: Shaped[Array, "tokens features"], text: Text, n: int
) -> tuple[Shaped[Array, "cells features"], Text]:
    """Where rows have several sequences: one of each row."""
    nth = unpacked(text.mask[:, n], pad(text.ids, text)[:, n])
    return pad(x, text)[:, n].reshape(len(nth.ids), -1), nth


def in_chunks(turns: Text) -> tuple[Int[Array, "turns chunks chunk"], Text]:
    """For each depth: the tokens of each chunk, and a text that has those chunks as its tokens."""
    (rows, _, length), none = turns.grid.shape, len(turns.ids)
    grid = jnp.pad(turns.grid, ((0, 0), (0, 0), (0, -length % CHUNK)), constant_values=none)

    def at_one_depth(grid: Int[Array, "rows length"], cells: Int[Array, " chunks"]) -> tuple:
        grid = grid.reshape(-1, CHUNK)
        is_used = grid[:, 0] < none
        which = jnp.where(is_used, is_used.cumsum() - 1, len(cells)).reshape(rows, -1)
        return jnp.take(grid, cells, axis=0, fill_value=none), Text(cells, None, cells, which)

    return jax.vmap(at_one_depth, (1, 0))(grid, turns.chunks)


def shift_right(reply: Text) -> Text:
    """What the decoder reads to predict each token: the one before it."""
    return reply._replace(ids=jnp.where(reply.positions == 0, BOS, jnp.roll(reply.ids, 1)))


def one_step(ids: Int[Array, "rows hypotheses"], position: Int[Array, ""]) -> Text:
    """A decoding step as a text, in which the hypotheses of a row are its tokens."""
    cells = jnp.arange(ids.size)
    return Text(ids.ravel(), jnp.full(ids.size, position), cells, cells.reshape(ids.shape))


def consecutive(ids: Int[Array, "rows tokens"], position: Int[Array, ""]) -> Text:
    """A stretch of each row's reply as a text, whose first token is at `position`."""
    return one_step(ids, position)._replace(positions=position + jnp.indices(ids.shape)[1].ravel())
