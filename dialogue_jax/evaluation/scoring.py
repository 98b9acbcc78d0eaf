"""Scores any system's replies to a corpus, beside the floors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dialogue_jax.evaluation import floors
from dialogue_jax.evaluation.data import SeenCorpora, references_of
from dialogue_jax.metrics import words
from dialogue_jax.metrics.diversity import repetition
from dialogue_jax.metrics.grounding import support
from dialogue_jax.metrics.meteor import missing as meteor_needs
from dialogue_jax.metrics.scores import Scorer, signature
from dialogue_jax.metrics.tally import Resamples, Scores, Tally, difference, resample, summarise
from input_pipeline.errors import require, require_known
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.reading.conversation import SPLITS
from input_pipeline.storage.cache import content_digest, digest

MODEL = "model"  # the system under test, among the floors
BySubset = dict[str, Resamples]
_SHOWN = 2  # of the sampled replies, and of the worst


class Task(NamedTuple):
    """What is to be scored, and how."""

    corpus: PreparedCorpus
    split: str
    rows: np.ndarray  # of the split's examples
    vectors: str | Path | None
    meteor: bool

    @property
    def key(self) -> str:
        """A digest of the examples and the metrics."""
        vectors = self.vectors and content_digest(Path(self.vectors))
        metrics = words.SIGNATURE, vectors, self.meteor and not meteor_needs()
        return digest(self.corpus.key, self.split, self.rows.tolist(), metrics)


class Scoreboard:
    """The resamples of a system and of each floor, on each subset of the examples."""

    def __init__(
        self,
        task: Task,
        seen: SeenCorpora,
        replies: Sequence[str],
        decoding: str,
        extra: Sequence[Tally] = (),
    ) -> None:
        corpus, split, self.rows, vectors, meteor = task
        self.replies, self.references = replies, references_of(corpus.split(split), self.rows)
        self._subsets = seen.subsets(corpus, split, self.references)
        self._knows_leakage = bool(seen.every)

        systems = {MODEL: replies, "echo": [x.turns[-1] for x in self.references]}
        if seen.own:
            retrieved = floors.retrieval(corpus, split, seen.own)
            systems["retrieval"] = [retrieved[row] for row in self.rows]
        if any(reference.document for reference in self.references):
            systems["quote"] = floors.quote(self.references)
        self._scorer = scorer = Scorer(systems, self.references, vectors, meteor)
        data = {"data": f"{corpus.settings.corpus}@{corpus.key[:8]}", "split": split}
        self._signature = data | scorer.signature | {"decoding": decoding}
        self.samples: dict[str, BySubset] = {
            name: {
                subset: scorer.resample(name, rows, extra if name == MODEL else ())
                for subset, rows in self._subsets.items()
            }
            for name in systems
        }

    def resample(self, tally: Tally) -> BySubset:
        conversations = self._scorer.conversations
        return {n: resample([tally.of(x)], conversations[x]) for n, x in self._subsets.items()}

    def signed(self, samples: BySubset) -> dict[str, Scores]:
        """The scores of each subset, with their intervals, their count and their signature."""
        scores: dict[str, Scores] = {"all": {}, "clean": {"examples": 0}}
        for name, rows in self._subsets.items():
            # Which examples are in a subset depends on what a run was trained on.
            which = name if name == "all" else f"{name}@{digest(rows.tolist())[:8]}"
            about = {"signature": signature(self._signature | {"subset": which})}
            scores[name] = summarise(samples[name]) | {"examples": len(rows)} | about
        return scores

    def result(self) -> dict[str, Any]:
        others = {name: self.signed(x) for name, x in self.samples.items() if name != MODEL}
        return self.signed(self.samples[MODEL]) | {
            "leakage_is_known": self._knows_leakage,
            "floors": others,
            "paired": self._paired("clean" if "clean" in self._subsets else "all"),
            "shown": self._shown(),
        }

    def _paired(self, subset: str) -> dict[str, Any]:
        """The system's differences from each floor, and from the habits of the true replies."""
        rows = self._subsets[subset]
        truths, conversations, documents, turns = zip(
            *(self.references[row] for row in rows), strict=True
        )

        def habits(replies: Sequence[str]) -> Resamples:
            grounded = [support(replies, documents, turns)] if any(documents) else []
            return resample([repetition(replies), *grounded], np.array(conversations))

        ours, theirs = habits([self.replies[row] for row in rows]), habits(truths)
        return {
            "subset": subset,
            "conversations": len(set(conversations)),
            "floors": {
                name: difference(self.samples[MODEL][subset], samples[subset])
                for name, samples in self.samples.items()
                if name != MODEL
            },
            "habits": {
                "model": summarise(ours),
                "true": summarise(theirs),
                "difference": difference(ours, theirs),
            },
        }

    def _shown(self) -> dict[str, list[dict[str, str]]]:
        """A few replies drawn at random, and the others with the lowest chrF."""
        order = np.random.default_rng(0).permutation(len(self.replies))
        sampled, rest = order[:_SHOWN], order[_SHOWN:]
        worst = rest[np.argsort(self._scorer.each(MODEL)["chrf"][rest], kind="stable")[:_SHOWN]]

        def exchange(row: int) -> dict[str, str]:
            truth = self.references[row]
            return {"turn": truth.turns[-1], "reply": self.replies[row], "reference": truth.reply}

        return {"sampled": list(map(exchange, sampled)), "worst": list(map(exchange, worst))}


def require_scorable(split: str, limit: int | None, vectors: str | Path | None = None) -> None:
    """Refuses an unknown split, a limit under 1, or a missing file of word vectors."""
    require_known("split", split, SPLITS)
    require(limit is None or limit > 0, "the limit must be at least 1")
    require(not vectors or Path(vectors).is_file(), f"{vectors}: no such file")
