"""Every text metric for a set of replies."""

import hashlib
import json
import logging
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from dialogue_jax.metrics import grounding, meteor, overlap, words
from dialogue_jax.metrics.diversity import distinct
from dialogue_jax.metrics.embedding import embedding_scores
from dialogue_jax.metrics.matching import Texts
from dialogue_jax.metrics.tally import Resamples, Scores, Tally, means, resample, summarise
from dialogue_jax.metrics.vectors import read_vectors
from dialogue_jax.metrics.words import words_of
from input_pipeline.errors import InputError, require
from input_pipeline.reading.conversation import MAX_TURN_CHARACTERS
from input_pipeline.storage.cache import content_digest

logger = logging.getLogger(__name__)

MAX_REFERENCES = 100  # for one reply


class Reference(NamedTuple):
    """A true reply to an example, with what it was a reply to."""

    reply: str
    conversation: Hashable = None  # the unit of the bootstrap; each reply is its own if None
    document: str = ""
    turns: Sequence[str] = ()  # before the reply


References = Sequence[str | Reference | Sequence[str | Reference]]  # one or several for each reply


class Scorer:
    """Scores several systems against the same references, on all of them or on a subset."""

    def __init__(
        self,
        systems: Mapping[str, Sequence[str]],
        references: References,
        vectors: str | Path | None = None,
        with_meteor: bool = True,
    ) -> None:
        contexts, truths = zip(*map(_context_and_texts, references), strict=True)
        _, conversations, documents, histories = zip(*contexts, strict=True)
        numbers: dict[Hashable, int] = {}
        keys = (object() if key is None else key for key in conversations)
        self.conversations = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        most = max(map(len, truths))
        signed = json.dumps([sorted(group) if most > 1 else group[0] for group in truths])
        self.signature = {
            "references": hashlib.sha256(signed.encode()).hexdigest()[:8],
            "words": words.SIGNATURE,
            "vectors": content_digest(Path(vectors))[:8] if vectors else "none",
        }
        # Giving a reference twice changes no score.
        truths = tuple(group + group[:1] * (most - len(group)) for group in truths)
        texts = {
            name: [(reply, *group) for reply, group in zip(replies, truths, strict=True)]
            for name, replies in systems.items()
        }
        if vectors:
            used = {w for x in (*systems.values(), *truths) for text in x for w in words_of(text)}
            table = read_vectors(Path(vectors), used)

        self._words = {name: list(map(words_of, replies)) for name, replies in systems.items()}
        self._tallies: dict[str, list[Tally]] = {}
        for name, replies in systems.items():
            metrics = overlap.bleu, overlap.chrf, overlap.rouge, overlap.f1
            tallies = [metric(texts[name]) for metric in metrics]
            tallies.append(means(scale=1, length=list(map(len, self._words[name]))))
            if any(documents):
                tallies.append(grounding.support(replies, documents, histories))
                tallies.append(grounding.knowledge_f1(replies, documents))
                tallies += grounding.papers_grounding(replies, documents, histories)
            tallies += [embedding_scores(texts[name], table)] if vectors else []
            self._tallies[name] = tallies
        if with_meteor:
            self._add_meteor(texts)

    def resample(self, system: str, rows: np.ndarray, extra: Sequence[Tally] = ()) -> Resamples:
        replies = [self._words[system][row] for row in rows]
        conversations = self.conversations[rows]
        tallies = [tally.of(rows) for tally in (*extra, *self._tallies[system])]
        tallies += [distinct(replies, conversations, n) for n in (1, 2)]
        return resample(tallies, conversations)

    def each(self, system: str) -> dict[str, Float[np.ndarray, " replies"]]:
        """The scores of each reply as if it were the only one, by metric."""
        finished = (tally.finish(tally.counts) for tally in self._tallies[system])
        return {metric: values for scores in finished for metric, values in scores.items()}

    def _add_meteor(self, texts: Mapping[str, Texts]) -> None:
        if needed := meteor.missing():
            logger.warning("METEOR is left out: it needs %s", needed)
            return
        # All systems at once, because the program takes seconds to start.
        together = meteor.meteor([group for groups in texts.values() for group in groups])
        count = len(self.conversations)
        for index, name in enumerate(texts):
            self._tallies[name].append(together.of(slice(index * count, (index + 1) * count)))


def score(
    predictions: Sequence[str],
    references: References,
    vectors: str | Path | None = None,
    meteor: bool = True,
) -> Scores:
    """Scores any system's replies. `references[n]` is the reference of reply n, or a list of them.

    `vectors` is a word2vec or GloVe file.
    """
    scorer = _checked_scorer(predictions, references, vectors, meteor)
    scores = summarise(scorer.resample("", np.arange(len(predictions))))
    return {"examples": len(predictions), **scores, "signature": signature(scorer.signature)}


def score_each(
    predictions: Sequence[str],
    references: References,
    vectors: str | Path | None = None,
    meteor: bool = True,
) -> list[dict[str, float | None]]:
    """Like `score`, with a row for each reply. One with no content word has None for `support`."""
    scores = _checked_scorer(predictions, references, vectors, meteor).each("")
    table = np.column_stack(list(scores.values())).tolist()
    rows = (dict(zip(scores, values, strict=True)) for values in table)
    return [row | {"support": None} if row.pop("contentless", 0) else row for row in rows]


def signature(parts: Mapping[str, object]) -> str:
    """Joins the settings behind a score into one string, by which scores are told apart."""
    return "|".join(f"{name}:{value}" for name, value in parts.items())


def parts_of(signature: str) -> dict[str, str]:
    """The settings that a signature holds."""
    return dict(part.partition(":")[::2] for part in signature.split("|"))


def require_reply(text: object) -> None:
    require(isinstance(text, str), "each prediction and each reference must be one string")
    if len(str(text)) > MAX_TURN_CHARACTERS:
        raise InputError(f"a reply is over {MAX_TURN_CHARACTERS:,} characters")


def _checked_scorer(
    predictions: Sequence[str], references: References, vectors: str | Path | None, meteor: bool
) -> Scorer:
    require(not isinstance(predictions, str), "predictions must be a list of strings, not a string")
    require(not isinstance(references, str), "references must be a list of strings, not a string")
    require(
        len(predictions) == len(references),
        f"there are {len(predictions)} predictions but {len(references)} references",
    )
    require(len(references), "there is nothing to score")
    for text in predictions:
        require_reply(text)
    return Scorer({"": predictions}, references, vectors, meteor)


def _context_and_texts(given: Any) -> tuple[Reference, tuple[str, ...]]:
    """The first of a reply's references that says what it replied to, and the text of each."""
    several = given if isinstance(given, list | tuple) and type(given) is not Reference else [given]
    require(0 < len(several) <= MAX_REFERENCES, f"a reply needs 1 to {MAX_REFERENCES} references")
    full = [x if isinstance(x, Reference) else Reference(x) for x in several]
    for reference in full:
        require_reply(reference.reply)
    context = next((x for x in full if x.document or x.conversation is not None), full[0])
    return context, tuple(reference.reply for reference in full)
