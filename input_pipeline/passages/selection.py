"""Fills a model's limit of document tokens with the sentences that a reply most likely draws on."""

import numpy as np
from jaxtyping import Float, Int

SPANS = 12
MARKS = 3
_SPILL = [0.15, 1, 0.3]  # onto the sentences before and after, since a reply may draw on several


def spans_to_read(
    bounds: Int[np.ndarray, " sentences+1"], odds: Float[np.ndarray, " sentences"], limit: int
) -> Int[np.ndarray, "spans 3"]:
    """The start, stop and mark of each span, in the document's order, and then zeros."""
    lengths = np.diff(bounds)
    best = np.argsort(-odds, kind="stable")[:MARKS].tolist()
    marks = {sentence: mark for mark, sentence in enumerate(best, 1)}
    if bounds[-1] <= limit:
        chosen = set(range(len(lengths)))
    else:
        worth = np.convolve(odds, _SPILL)[1:-1] / np.sqrt(lengths)
        others = np.argsort(-worth, kind="stable")[:limit].tolist()
        chosen = _fitting(list(dict.fromkeys(best + others)), lengths, best, limit)
    spans, count = np.zeros((SPANS, 3), np.int32), 0
    for sentence in sorted(chosen):
        if sentence in marks or sentence - 1 not in chosen:
            spans[count] = bounds[sentence], 0, marks.get(sentence, 0)
            count += 1
        spans[count - 1, 1] = bounds[sentence + 1]
    return spans


def _fitting(
    order: list[int], lengths: Int[np.ndarray, " sentences"], marked: list[int], limit: int
) -> set[int]:
    """Takes each sentence in turn for which there are still tokens and a span."""
    chosen, spans = set[int](), 0
    for sentence, length in zip(order, lengths[order].tolist(), strict=True):
        starts_span = sentence in marked or sentence - 1 not in chosen
        joins_next = sentence + 1 in chosen and sentence + 1 not in marked
        if length <= limit and spans + starts_span - joins_next <= SPANS:
            chosen.add(sentence)
            limit -= length
            spans += starts_span - joins_next
    return chosen
