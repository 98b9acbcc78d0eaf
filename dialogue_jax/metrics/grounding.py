"""How much a reply takes from its document: BCTCE's Doc_BLEU and NW."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from dialogue_jax.metrics.tally import Tally, means, ratio
from dialogue_jax.metrics.words import Words, is_punctuation, words_of

RECENT_TURNS = 3


def grounding(
    replies: Sequence[Words], documents: Sequence[str], histories: Sequence[Sequence[str]]
) -> list[Tally]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    counted = {document: Counter(words_of(document)) for document in set(documents)}
    matches, new_words = [], []
    for reply, document, history in zip(replies, documents, histories, strict=True):
        found = Counter(reply) & counted[document]
        recent = {word for turn in history[-RECENT_TURNS:] for word in words_of(turn)}
        matches.append((found.total(), len(reply)))
        fresh = found.keys() - recent - ENGLISH_STOP_WORDS
        new_words.append(sum(not is_punctuation(word) for word in fresh))
    doc_bleu = Tally(np.array(matches), lambda sums: {"doc_bleu": 100 * ratio(*sums.T)})
    return [doc_bleu, means(scale=1, nw=new_words)]
