"""Transformer models that can start from a pretrained T5 (Raffel et al. 2020)."""

from flax import linen as nn
from jaxtyping import PyTree

from dialogue_jax.families.transformer import TransformerModel
from dialogue_jax.layers.blocks import Buckets, Parts, Sizes
from dialogue_jax.layers.embedding import UntiedEmbedding
from dialogue_jax.layers.packing import join
from dialogue_jax.layers.transformer import Decoder
from input_pipeline.batching.batch import Text


class PretrainableModel(TransformerModel):
    """A Transformer model whose blocks are T5's when `pretrained` names a T5."""

    pretrained: str = ""  # a name on the Hugging Face Hub, or a folder
    revision: str = ""  # on the Hub; the latest, if empty
    # Read from the pretrained model when a run starts, as are its width, heads, inner and layers.
    decoder_layers: int = 8
    head_size: int = 64
    feed_forward: str = "gated-gelu"
    buckets: int = 32
    max_distance: int = 128
    norm_epsilon: float = 1e-6

    @property
    def sizes(self) -> Sizes:
        if not self.pretrained:
            return super().sizes
        parts = Parts(
            norm="rms",
            norm_epsilon=self.norm_epsilon,
            feed_forward=self.feed_forward,
            biases=False,
            head_size=self.head_size,
            relative_positions=Buckets(self.buckets, self.max_distance),
        )
        return Sizes(self.width, self.heads, self.inner, self.dropout, norm_first=True, parts=parts)

    @property
    def quotes(self) -> bool:
        return bool(self.pretrained)

    @property
    def drops_finished_rows(self) -> bool:
        return bool(self.pretrained)

    def check(self) -> None:
        if not self.pretrained:
            super().check()

    def setup(self) -> None:
        if self.pretrained:
            self.embed = UntiedEmbedding(self.vocab_size, self.sizes)
            self.decoder = Decoder(self.sizes, self.decoder_layers, self.source_count)
        else:
            super().setup()

    @nn.nowrap
    def joined(self, dialogue: Text, document: Text) -> Text:
        """Both texts as one. Flan-T5 was taught with the passage before the question."""
        return join(dialogue, document, second_leads=bool(self.pretrained))

    @nn.nowrap
    def params_from(self, t5: PyTree) -> PyTree:
        """This model's first parameters, given T5's "embed", "encoder" and "decoder"."""
        return t5
