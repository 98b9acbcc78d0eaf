"""Perplexity per word, which does not depend on the tokenizer, and per piece."""

import numpy as np
from jaxtyping import Float

from dialogue_jax.metrics.tally import Sums, Tally
from dialogue_jax.metrics.words import words_of
from dialogue_jax.training.likelihood import reply_tokens
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.tokenizer import Tokenizer

Losses = Float[np.ndarray, " examples"]
_LARGEST_EXPONENT = 700  # text without spaces has so few "words" that exp would overflow


class Perplexity:
    """Turns the losses of some examples into tallies of perplexity."""

    def __init__(self, examples: Examples, tokenizer: Tokenizer) -> None:
        def words(text: int, scored: int) -> int:
            """The number of words that were scored, and one for the end if that was too."""
            ids = examples.tokens[text]
            if scored < len(ids):
                return len(words_of(tokenizer.decode(ids[:scored])))
            return len(words_of(examples.split.text(text))) + 1

        self._pieces = reply_tokens(examples)
        self._words = list(map(words, examples.reply.tolist(), self._pieces.tolist()))

    def of(self, losses: Losses) -> Tally:
        def finish(sums: Sums) -> dict[str, np.ndarray]:
            loss, words, pieces = sums.T
            return {"perplexity": _exp(loss, words), "piece_perplexity": _exp(loss, pieces)}

        return Tally(np.column_stack([losses, self._words, self._pieces]), finish)

    def rise(self, losses: Losses, spoilt: Losses) -> Tally:
        """A tally of the perplexity with a spoilt input, and of its rise over the plain one."""

        def finish(sums: Sums) -> dict[str, np.ndarray]:
            before, after, words = sums.T
            return {
                "perplexity": _exp(after, words),
                "rise": _exp(after, words) - _exp(before, words),
            }

        return Tally(np.column_stack([losses, spoilt, self._words]), finish)


def _exp(loss: np.ndarray, count: np.ndarray) -> np.ndarray:
    return np.exp((loss / count.clip(1)).clip(max=_LARGEST_EXPONENT))
