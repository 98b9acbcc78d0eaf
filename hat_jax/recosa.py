"""ReCoSa (Zhang et al. 2019): a GRU reads each turn, and a Transformer reads the turns."""

from jaxtyping import Array, Float

from dialogue_jax.families.transformer import Memory, TransformerModel
from dialogue_jax.layers.basic import Dropout
from dialogue_jax.layers.packing import unpacked
from dialogue_jax.layers.positions import Positions
from dialogue_jax.layers.recurrent import GRU, last_states
from dialogue_jax.layers.transformer import Encoder
from input_pipeline.batching.batch import Batch, Turns


class ReCoSa(TransformerModel):
    """A Transformer whose tokens are the turns, each summed up by a GRU."""

    layers: int = 2
    dropout: float = 0.3
    turn_layers: int = 1

    reads = context = ("turns",)
    learned_positions = True

    def setup(self) -> None:
        super().setup()
        self.drop = Dropout(self.dropout)
        self.word_gru = GRU(self.width)
        self.place_turn = Positions(self.width, self.learned_positions)
        self.turn_encoder = Encoder(self.sizes, self.turn_layers)

    def encode(self, batch: Batch) -> Memory:
        turns = unpacked(batch.turns.mask[..., 0])  # a token for each, counted from the newest
        x = self.turn_vectors(batch.turns).reshape(-1, self.width) + self.place_turn(turns)
        return self.remember((self.turn_encoder(self.drop(x), turns), turns))

    def turn_vectors(self, text: Turns) -> Float[Array, "rows turns width"]:
        return last_states(self.word_gru.read(self.drop(self.embed.words(text)), text), text)
