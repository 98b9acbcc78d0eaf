"""The plain Transformer (Vaswani et al. 2017), reading the dialogue and document as one text."""

from dialogue_jax.families.transformer import Memory, TransformerModel
from dialogue_jax.layers.packing import closed_up, join
from dialogue_jax.layers.transformer import Encoder
from input_pipeline.layout import Batch


class Transformer(TransformerModel):
    reads = context = ("dialogue", "document")

    def setup(self) -> None:
        super().setup()
        self.encoder = Encoder(self.sizes, self.layers)

    def encode(self, batch: Batch) -> Memory:
        text = join(batch.dialogue, batch.document)
        return self.remember((self.encoder(self.embed(text), closed_up(text)), text))
