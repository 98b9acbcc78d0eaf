"""The plain Transformer (Vaswani et al. 2017), reading the dialogue and document as one text."""

from dialogue_jax.families.pretrainable import PretrainableModel
from dialogue_jax.families.transformer import Memory
from dialogue_jax.layers.packing import left_aligned
from dialogue_jax.layers.transformer import Encoder
from input_pipeline.batching.batch import Batch


class Transformer(PretrainableModel):
    """One encoder over both inputs, and a decoder. Pretrained, it is T5 itself."""

    reads = context = ("dialogue", "document")

    @property
    def needs_documents(self) -> bool:
        return not self.pretrained

    def setup(self) -> None:
        super().setup()
        self.encoder = Encoder(self.sizes, self.layers)

    def encode(self, batch: Batch) -> Memory:
        text = self.joined(batch.dialogue, batch.document)
        return self.remember((self.encoder(self.embed(text), left_aligned(text)), text))
