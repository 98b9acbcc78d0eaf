"""The arrays that a model is given.

Tokens are packed end to end, so that dense layers do no work on padding. Attention needs a padded
grid with a row for each example, and two index arrays lead to that grid and back. In both, an index
past the end stands for "none".
"""

from typing import Any, NamedTuple

from jaxtyping import Bool, Int

FILLER = -1  # in place of an example's number: a row with no tokens and no weight
CHUNK = 8  # tokens. Attention over a turn takes whole chunks, and none that is only padding.
Tensor = Any  # a NumPy array on the host, a JAX array on the device


class Text(NamedTuple):
    """One sequence of tokens for each row, such as each example's reply.

    The rows `5 6 7` and `8 9`, with space for six tokens and a grid of two by four cells, are:

        ids        5 6 7 8 9 0      grid   0 1 2 6
        positions  0 1 2 0 1 0             3 4 6 6
        cells      0 1 2 4 5 8
    """

    ids: Int[Tensor, " tokens"]
    positions: Int[Tensor, " tokens"]  # within its sequence
    cells: Int[Tensor, " tokens"]  # where each token is in the flattened grid
    grid: Int[Tensor, "rows length"]  # which token each cell holds

    @property
    def length(self) -> int:
        """The number of cells in each row of the grid."""
        return self.grid.shape[-1]

    @property
    def real(self) -> Bool[Tensor, " tokens"]:
        """Which of the packed tokens are not padding."""
        return self.cells < self.grid.size

    @property
    def mask(self) -> Bool[Tensor, "rows length"]:
        """Which cells of the grid hold a token."""
        return self.grid < len(self.ids)

    @property
    def rows(self) -> Int[Tensor, " tokens"]:
        """The row of each token, and the last row for padding."""
        return self.cells.clip(max=self.grid.size - 1) // self.length


class Turns(NamedTuple):
    """Several turns for each row, the newest first, as a hierarchical model reads a history.

    A turn that several rows have is stored once. The tokens are packed into bins of `length`, which
    no turn crosses, so that a recurrent layer can run along all bins side by side.

    After the turns `5 6 7` and `8`, one row has the first as its history and another has both. With
    one bin of four tokens, they are:

        ids        5 6 7 8      grid   row 0:  0 1 2 4   4 4 4 4
        positions  0 1 2 0             row 1:  3 4 4 4   0 1 2 4
    """

    ids: Int[Tensor, " tokens"]
    positions: Int[Tensor, " tokens"]  # within its turn
    cells: Int[Tensor, " tokens"]  # one of the places where each token is in the flattened grid
    grid: Int[Tensor, "rows turns length"]  # which token each cell holds
    chunks: Int[Tensor, "turns chunks"]  # for each age of turn, which of its chunks hold tokens

    @property
    def length(self) -> int:
        """The padded length of a turn, which is also the size of the bins that turns share."""
        return self.grid.shape[-1]

    @property
    def real(self) -> Bool[Tensor, " tokens"]:
        """Which of the packed tokens are not padding."""
        return self.cells < self.grid.size

    @property
    def mask(self) -> Bool[Tensor, "rows turns length"]:
        """Which cells of the grid hold a token."""
        return self.grid < len(self.ids)


Packed = Text | Turns


class Batch(NamedTuple):
    """One micro-batch, with a field for each channel: a view of it that a model may read.

    The channels that the model does not read are None.
    """

    examples: Int[Tensor, " rows"]  # the number of each
    reply: Text = None  # type: ignore[assignment]
    utterance: Text = None  # type: ignore[assignment]  # the newest turn
    dialogue: Text = None  # type: ignore[assignment]  # the history as one sequence
    earlier: Text = None  # type: ignore[assignment]  # that, without the newest turn
    turns: Turns = None  # type: ignore[assignment]  # the history turn by turn
    document: Text = None  # type: ignore[assignment]
    # Equally many rows for each example: the reply's document, and then those shown before it.
    documents: Text = None  # type: ignore[assignment]
    shown: Int[Tensor, "rows history_turns"] = None  # which of those each turn saw
    topic_words: Int[Tensor, "rows topic_words"] = None
