"""What an evaluation leaves in a run folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from dialogue_jax.metrics.replies import read_replies, write_records
from dialogue_jax.metrics.scores import Reference
from dialogue_jax.metrics.tally import Resamples
from dialogue_jax.run.folder import RunFolder, replacing


@dataclass(frozen=True)
class SavedEvaluation:
    path: Path

    @classmethod
    def all_of(cls, run: RunFolder) -> list[Self]:
        return [cls(path.parent) for path in sorted(run.evaluations.glob("*/scores.json"))]

    def write(
        self,
        result: Mapping[str, Any],
        samples: Mapping[str, Resamples],
        replies: Sequence[str],
        references: Sequence[Reference],
    ) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_records(self.path / "predictions.jsonl", ({"reply": reply} for reply in replies))
        write_records(self.path / "references.jsonl", (x._asdict() for x in references))
        for subset, metrics in samples.items():
            np.savez(self.path / f"resamples-{subset}.npz", allow_pickle=False, **metrics)
        with replacing(self.path / "scores.json") as path:  # last, so it stands for all being there
            path.write_text(json.dumps(result, indent=2) + "\n")

    @cached_property
    def result(self) -> dict[str, Any]:
        return json.loads((self.path / "scores.json").read_bytes())

    def resamples(self, subset: str) -> Resamples:
        with np.load(self.path / f"resamples-{subset}.npz") as arrays:
            return dict(arrays)

    def replies(self) -> list[str]:
        return [row.reply for row in read_replies(self.path / "predictions.jsonl")]

    def references(self) -> list[Reference]:
        return read_replies(self.path / "references.jsonl")
