"""From conversations to examples, by what was learnt from the training split."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Int

from input_pipeline.passages.by_bm25 import choose_passages
from input_pipeline.passages.ranker import Ranker, ranked_passages
from input_pipeline.reading.conversation import Conversation
from input_pipeline.settings import DataSettings
from input_pipeline.storage.cache import digest
from input_pipeline.tokens.cues import with_cues
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.ragged import Ragged
from input_pipeline.tokens.split import Split
from input_pipeline.tokens.tokenizer import Tokenizer
from input_pipeline.tokens.topics import Topics


@dataclass(frozen=True)
class Preprocessor:
    """The limits, tokenizer, topics and ranker that turn text into what a model reads."""

    settings: DataSettings
    tokenizer: Tokenizer
    topics: Topics | None
    ranker: Ranker | None = None

    @property
    def key(self) -> str:
        return digest(self.tokenizer.model, self.topics and self.topics.key)

    def encode(self, split: Split) -> tuple[Ragged, Int[np.ndarray, " turns"]]:
        """The tokens of each text and cue, and the topic before each turn."""
        tokens = with_cues(self.tokenizer.encode(split.all_texts()), self.tokenizer)
        if self.topics is None:
            return tokens, np.zeros(len(split.documents), np.int32)
        return tokens, self.topics.assign(split.transcripts())

    def examples(
        self,
        split: Split,
        turns: Int[np.ndarray, " examples"],
        tokens: Ragged,
        turn_topics: Int[np.ndarray, " turns"],
    ) -> Examples:
        """One example for each of `turns`, given what `encode` made of their split."""
        pieces = np.zeros((1, 0), np.int32) if self.topics is None else self.topics.pieces
        return Examples.of(split, turns, tokens, self.settings, pieces, turn_topics)

    def requests(self, conversations: Iterable[Conversation]) -> Examples:
        """One example for each conversation, whose reply is yet to be written."""
        if self.settings.lower_case:
            conversations = map(Conversation.lower, conversations)
        split = Split.of(map(Conversation.awaiting_reply, conversations))
        examples = self.examples(split, split.last_turns, *self.encode(split))
        return replace(examples, passages=self.passages(examples))

    def passages(self, examples: Examples) -> Int[np.ndarray, "examples passages _"]:
        """What to read of each example's document."""
        if examples.uses_prompt_form:
            return ranked_passages(examples, self.tokenizer, self.ranker)
        return choose_passages(examples, self.tokenizer)
