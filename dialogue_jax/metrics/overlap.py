"""How much of its references a reply shares: BLEU, chrF, ROUGE and F1."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float
from sacrebleu.metrics import BLEU, CHRF

from dialogue_jax.metrics.matching import Matches, Texts, character_matches, word_matches
from dialogue_jax.metrics.tally import Sums, Tally, means, ratio
from dialogue_jax.metrics.words import Words, alphanumeric_words_of, f1_words_of, words_of

_ORDERS = (1, 2, 3, 4)


def bleu(texts: Texts) -> Tally:
    """sacreBLEU's corpus score: cumulative, with no smoothing."""
    ours, theirs, _, correct = word_matches(texts, words_of, len(_ORDERS))
    length, lengths = ours[..., 0], np.sort(theirs[..., 0])  # a tie goes to the shorter reference
    closest = np.take_along_axis(lengths, abs(lengths - length).argmin(1, keepdims=True), 1)

    def score(row: list[int], n: int) -> float:
        return BLEU.compute_bleu(row[:n], row[4 : 4 + n], row[8], row[9], max_ngram_order=n).score

    def finish(sums: Sums) -> dict[str, np.ndarray]:
        rows = sums.astype(int).tolist()
        return {f"bleu{n}": np.array([score(row, n) for row in rows]) for n in _ORDERS}

    return Tally(np.hstack([correct, ours[:, 0], length, closest]), finish)


def chrf(texts: Texts) -> Tally:
    """sacreBLEU's corpus score (Popović 2015), from the counts of each reply's best reference."""
    ours, theirs, shared, _ = character_matches(texts, CHRF.CHAR_ORDER)
    counts = np.dstack([ours * (theirs > 0), theirs, shared])
    best = counts[np.arange(len(counts)), _chrf(counts).argmax(1)]
    return Tally(best, lambda sums: {"chrf": _chrf(sums)})


def rouge(texts: Texts) -> Tally:
    """ROUGE-2 and ROUGE-L without punctuation or stemming, as in `rouge-score`."""
    matches = word_matches(texts, alphanumeric_words_of, 2)
    pairs, recalls = _f_scores(matches, 2), ratio(matches.shared, matches.theirs)[..., 1]
    words = (map(alphanumeric_words_of, group) for group in texts)
    return means(
        rouge2=pairs.max(1),
        rouge2_recall=recalls[np.arange(len(pairs)), pairs.argmax(1)],
        rougeL=[_rouge_l(next(group), group) for group in words],
    )


def f1(texts: Texts) -> Tally:
    """The F-score of words without punctuation and articles, as in ParlAI."""
    return means(f1=_f_scores(word_matches(texts, f1_words_of, 1), 1).max(1))


def _f_scores(matches: Matches, n: int) -> Float[np.ndarray, "replies references"]:
    return ratio(2 * matches.shared, matches.ours + matches.theirs)[..., n - 1]


def _chrf(counts: Float[np.ndarray, "*batch 3*orders"]) -> Float[np.ndarray, " *batch"]:
    """The chrF score of some counts.

    Precision and recall are means over the orders of which both sides have an n-gram.
    """
    ours, theirs, shared = np.split(counts, 3, axis=-1)
    orders, weight = np.count_nonzero(ours * theirs, axis=-1), CHRF.BETA**2
    precision, recall = (ratio(ratio(shared, side).sum(-1), orders) for side in (ours, theirs))
    return 100 * ratio((1 + weight) * precision * recall, weight * precision + recall)


def _rouge_l(reply: Words, references: Iterable[Words]) -> float:
    """The best F-score of a longest common subsequence with a reference.

    A row of the usual table is held in the bits of one integer (Crochemore et al. 2001).
    """
    places: dict[str, int] = {}
    for index, word in enumerate(reply):
        places[word] = places.get(word, 0) | 1 << index

    def f_score(reference: Words) -> float:
        row = everything = (1 << len(reply)) - 1
        for found in filter(None, map(places.get, reference)):
            matches = row & found
            row = (row + matches | row - matches) & everything
        return 2 * (len(reply) - row.bit_count()) / max(len(reply) + len(reference), 1)

    return max(map(f_score, references))
