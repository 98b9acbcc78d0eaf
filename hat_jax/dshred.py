"""DSHRED (Zhang et al. 2018): HRED, attending to the turns once and also at every step."""

from dialogue_jax.families.recurrent import Vector, Weights
from dialogue_jax.layers.additive import AdditiveAttention
from hat_jax.hred import HRED, Memory
from input_pipeline.batching.batch import Batch


class DSHRED(HRED):
    """HRED with two attentions on the turns: a static one, and a dynamic one at every step."""

    def setup(self) -> None:
        super().setup()
        self.static_attention = AdditiveAttention(self.width)
        self.dynamic_attention = AdditiveAttention(self.width)

    def encode(self, batch: Batch) -> Memory:
        states, is_turn = self.context_states(batch.turns), batch.turns.mask[..., 0]
        static, _ = self.static_attention.over(states[:, None], is_turn, states[:, :1])
        return self.remember(static)._replace(turns=self.dynamic_attention.source(states, is_turn))

    def attend(self, memory: Memory, s: Vector) -> tuple[list[Vector], Weights]:
        assert memory.turns is not None
        dynamic, weights = self.dynamic_attention(memory.turns, s)
        return [dynamic, *memory.summary], {"turns": weights}
