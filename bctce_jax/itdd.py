"""The Incremental Transformer with Deliberation Decoder (Li et al. 2019).

A first decoder drafts a reply from the conversation. A second rewrites it from the document.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from dialogue_jax.decoding.sampling import Sampling
from dialogue_jax.decoding.search import Search
from dialogue_jax.families.transformer import Memory, TransformerModel
from dialogue_jax.layers.attention import Source
from dialogue_jax.layers.blocks import Sizes
from dialogue_jax.layers.embedding import Tokens
from dialogue_jax.layers.packing import nth_sequence, one_step, shift_right, unpacked
from dialogue_jax.layers.prediction import Prediction
from dialogue_jax.layers.transformer import Attend, Decoder, Encoder, FeedForward, Residual
from dialogue_jax.settings import DecodeSettings
from input_pipeline.batching.batch import Batch, Text
from input_pipeline.batching.grouping import Dimensions
from input_pipeline.errors import require_known
from input_pipeline.tokens.tokenizer import PAD

Encoded = tuple[Tokens, Text]


class IncrementalLayer(nn.Module):
    """A layer in which a turn attends to itself, its document and the turns before it."""

    sizes: Sizes

    def setup(self) -> None:
        self.own, self.to_document, self.to_context = (Attend(self.sizes) for _ in range(3))
        self.feed = FeedForward(self.sizes)

    def __call__(self, x: Tokens, turn: Text, document: Source, context: Encoded | None) -> Tokens:
        x = self.to_document(self.own(x, turn), turn, document)
        if context is not None:
            source = self.to_context.attention.source(*context)
            x = jnp.where(source.mask[turn.rows, 0, :1], self.to_context(x, turn, source), x)
        return self.feed(x)


class IncrementalEncoder(nn.Module):
    """An encoder of each turn, from the oldest on, with its document and the turn before it."""

    sizes: Sizes
    layers: int

    def setup(self) -> None:
        self.stack = [IncrementalLayer(self.sizes) for _ in range(self.layers)]
        self.end = Residual(self.sizes)

    def __call__(self, words: Tokens, documents: Tokens, batch: Batch) -> Encoded:
        # A row's documents are projected once, side by side, and each turn sees one of them.
        rows, length = len(batch.examples), batch.documents.length
        side_by_side = batch.documents._replace(grid=batch.documents.grid.reshape(rows, -1))
        sources = [x.to_document.attention.source(documents, side_by_side) for x in self.stack]
        context: Any = None
        for k in reversed(range(batch.turns.grid.shape[1])):
            x, turn = nth_sequence(words, batch.turns, rows, k)
            on_show = jnp.arange(side_by_side.length) // length == batch.shown[:, k, None, None]
            for layer, source in zip(self.stack, sources, strict=True):
                x = layer(x, turn, source.only(on_show), context)
            context = self.end.read(x), turn
        return context


class ITDD(TransformerModel):
    """An incremental encoder with two decoders. The second rewrites the first one's draft."""

    norm_first: bool = True
    draft_beam: int = 5
    draft_tokens: int = 50
    training_draft: str = "forced"  # the first pass's guess at each true token, or else "free"

    reads = ("turns", "utterance", "documents")
    context = ("documents",)
    source_count = 2

    def check(self) -> None:
        super().check()
        require_known("model.training_draft", self.training_draft, ("forced", "free"))

    def setup(self) -> None:
        super().setup()
        self.read_document, self.read_turn = (Encoder(self.sizes, self.layers) for _ in range(2))
        self.read_context = IncrementalEncoder(self.sizes, self.layers)
        self.drafter = Decoder(self.sizes, self.layers, self.source_count)

    def encode(self, batch: Batch) -> Memory:
        """Encodes the document and a draft, which is decoded with no sight of the true reply."""
        sources, document = self._read(batch)
        return self.remember(document, self._turn(self._free_draft(sources, batch)))

    def loss(self, batch: Batch, step: Int[Array, ""]) -> Float[Array, ""]:
        """The summed loss of the draft and of the rewrite."""
        (sources, document), previous = self._read(batch), shift_right(batch.reply)
        first, _ = self._draft(sources, previous, None)
        is_forced = self.training_draft == "forced"
        best_guesses = batch.reply._replace(ids=first.logits.argmax(-1))
        draft = best_guesses if is_forced else self._free_draft(sources, batch)
        second = self.teacher_force(self.remember(document, self._turn(draft)), previous)
        return -(first.score(batch.reply) + second.score(batch.reply)).sum()

    @nn.nowrap
    def cost(self, dims: Dimensions) -> Any:
        turns = 2 * self.width * dims["depth"] * dims["turns"]
        return dims["sections"] * dims["documents"] ** 2 + turns + 400.0 * self.width

    def _read(self, batch: Batch) -> tuple[list[list[Source]], Encoded]:
        """What the first pass attends to, and the reply's document."""
        documents = self.read_document(self.embed(batch.documents), batch.documents)
        context = self.read_context(self.embed(batch.turns), documents, batch)
        sources = self.drafter.sources(context, self._turn(batch.utterance))
        return sources, nth_sequence(documents, batch.documents, len(batch.examples), 0)

    def _turn(self, text: Text) -> Encoded:
        """Encodes one turn, or a draft."""
        return self.read_turn(self.embed(text), text), text

    def _draft(
        self, sources: list[list[Source]], previous: Text, caches: list[Source] | None
    ) -> tuple[Prediction, list[Source] | None]:
        """The first decoder's predictions, for a whole reply or for one step."""
        h, caches, _ = self.drafter(self.embed(previous), previous, sources, caches)
        return Prediction(self.embed.logits(h)), caches

    def _free_draft(self, sources: list[list[Source]], batch: Batch) -> Text:
        """Decodes a draft by beam search, with no dropout and no gradient."""
        model, variables = self.unbind()
        variables, sources = jax.lax.stop_gradient((variables, sources))

        def step(caches: list[Source], previous: Array, position: Array) -> tuple[Array, Any]:
            text = one_step(previous, position)
            draft, written = model.apply(variables, sources, text, caches, method="_draft")
            return draft.log_probs().reshape(*previous.shape, -1), written

        settings = DecodeSettings(beam_size=self.draft_beam, max_length=self.draft_tokens)
        caches = self.drafter.empty_caches(sources, self.draft_beam, self.draft_tokens)
        search = Search(step, settings, batch.examples, Sampling.of(settings))
        tokens = search(caches).tokens[:, 0]
        return unpacked(tokens != PAD, tokens)
