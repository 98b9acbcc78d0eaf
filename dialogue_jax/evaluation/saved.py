"""What an evaluation leaves in a run folder, or in the folder of another system."""

import io
import json
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from dialogue_jax.evaluation.scoring import MODEL, Scoreboard
from dialogue_jax.evaluation.verdict import verdict
from dialogue_jax.metrics.replies import json_lines
from dialogue_jax.metrics.scores import Reference, parts_of
from dialogue_jax.metrics.tally import Resamples
from dialogue_jax.run.folder import RunFolder
from input_pipeline.storage import paths

logger = logging.getLogger(__name__)

EXTERNAL = "external"  # the decoding in the signature of replies that another system wrote
_REPORTED_SUBSETS = ("all", "clean")


@dataclass(frozen=True)
class SavedEvaluation:
    """The folder of one evaluation, which is named by everything that went into it."""

    path: paths.Location

    @classmethod
    def all_of(cls, run: RunFolder) -> list[Self]:
        return [cls(path.parent) for path in sorted(run.evaluations.glob("*/scores.json"))]

    def keep(
        self, board: Scoreboard, findings: Mapping[str, Any], *, must_save: bool = False
    ) -> dict[str, Any]:
        """Saves a scoreboard with further findings, and gives them as one result."""
        result = {**board.result(), **findings, "time": time.time(), "folder": str(self.path)}
        result = {"verdict": verdict(result)} | result
        try:
            self._write(board, result)
        except OSError as error:  # someone else's run can still be scored
            if must_save:
                raise
            logger.warning("The replies were not saved: %s", error)
            result["folder"] = None
        return result

    @cached_property
    def result(self) -> dict[str, Any]:
        return json.loads((self.path / "scores.json").read_bytes())

    @property
    def signature(self) -> dict[str, str]:
        return parts_of(self.result["all"]["signature"])

    @property
    def is_external(self) -> bool:
        return self.signature["decoding"] == EXTERNAL

    def result_if_whole(self) -> dict[str, Any] | None:
        """The result, unless a file of the evaluation is missing or damaged."""
        try:
            for subset in _REPORTED_SUBSETS:
                if self.result[subset]["examples"]:
                    self.resamples(subset)
            files = (self.path / f"{name}.jsonl" for name in ("predictions", "references"))
            counts = {file.read_bytes().count(b"\n") for file in files}
            return self.result if counts == {self.result["all"]["examples"]} else None
        except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile):
            return None

    def resamples(self, subset: str, floor: str = "") -> Resamples:
        """The resamples of the system on a subset, or those of one of its floors."""
        with np.load(io.BytesIO((self.path / f"resamples-{subset}.npz").read_bytes())) as arrays:
            names = {key: key.rpartition(".") for key in arrays}
            return {metric: arrays[key] for key, (of, _, metric) in names.items() if of == floor}

    def replies(self) -> list[str]:
        return [record["reply"] for record in self._records("predictions")]

    def rows(self) -> list[int]:
        """The place of each reply's example among all those of the split."""
        return [record["example"] for record in self._records("predictions")]

    def references(self) -> list[Reference]:
        return [Reference(**record) for record in self._records("references")]

    def _records(self, name: str) -> list[dict[str, Any]]:
        return list(map(json.loads, (self.path / f"{name}.jsonl").read_bytes().splitlines()))

    def _write(self, board: Scoreboard, result: Mapping[str, Any]) -> None:
        paths.make_folder(self.path)
        replies = zip(board.rows.tolist(), board.replies, strict=True)
        predictions = json_lines({"example": row, "reply": reply} for row, reply in replies)
        (self.path / "predictions.jsonl").write_bytes(predictions)
        references = json_lines(reference._asdict() for reference in board.references)
        (self.path / "references.jsonl").write_bytes(references)
        for subset in board.samples[MODEL].keys() & _REPORTED_SUBSETS:
            arrays = {
                metric if name == MODEL else f"{name}.{metric}": values
                for name, samples in board.samples.items()
                for metric, values in samples[subset].items()
            }
            np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
            (self.path / f"resamples-{subset}.npz").write_bytes(file.getvalue())
        scores = json.dumps(result, indent=2) + "\n"  # last, so it stands for all being there
        paths.write_whole(self.path / "scores.json", scores.encode())
