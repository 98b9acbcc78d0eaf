"""Finds evaluated runs, and sorts them into sets that can be compared."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dialogue_jax.evaluation.saved import SavedEvaluation
from dialogue_jax.metrics.tally import Resamples
from dialogue_jax.papers import adds_to, find_row
from dialogue_jax.run.folder import RunFolder, fixed_settings
from input_pipeline.errors import InputError, require

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    evaluation: SavedEvaluation

    @cached_property
    def log(self) -> list[dict[str, float]]:
        return self.folder.log_rows()

    @property
    def minutes_per_epoch(self) -> float:
        """The median between logged steps, which leaves out compiling and validation."""
        seconds, epochs = (np.diff([0, *(r[k] for r in self.log)]) for k in ("seconds", "epoch"))
        return float(np.median(seconds / epochs)) / 60 if self.log else np.nan


@dataclass(frozen=True)
class System:
    """Runs that differ in their seed alone."""

    name: str
    runs: list[Run]

    @property
    def result(self) -> dict[str, Any]:
        return self.runs[0].evaluation.result

    def resamples(self, subset: str) -> Resamples:
        """The mean over the seeds."""
        each = [run.evaluation.resamples(subset) for run in self.runs]
        shared = (metric for metric in each[0] if all(metric in samples for samples in each))
        return {metric: np.mean([samples[metric] for samples in each], 0) for metric in shared}


@dataclass(frozen=True)
class Comparison:
    """Systems with one signature, the main one first."""

    systems: list[System]

    @property
    def result(self) -> dict[str, Any]:
        return self.systems[0].result

    @property
    def title(self) -> str:
        settings = self.systems[0].runs[0].folder.settings()
        decoding = settings.decode.but(**self.result["decoding"]).signature
        return f"{settings.data.corpus}, {self.result['split']} split, {decoding}"

    @property
    def subsets(self) -> list[str]:
        total, clean = (self.result[subset]["examples"] for subset in ("all", "clean"))
        return ["all", "clean"] if 0 < clean < total else ["all"]


def find_comparisons(folders: Sequence[Path]) -> list[Comparison]:
    """Those with the most systems first."""
    by_signature: dict[str, dict[RunFolder, SavedEvaluation]] = {}
    for run in _find_runs(folders):
        evaluations = SavedEvaluation.all_of(run)
        if not evaluations:
            logger.warning("Leaving out %s, which has not been evaluated", run.path)
        # Of several with one signature, the newest of a best checkpoint comes last, and stays.
        for saved in sorted(evaluations, key=_preference):
            by_signature.setdefault(saved.result["all"]["signature"], {})[run] = saved
    require(by_signature, "none of these runs has scores yet; use `dialogue-jax evaluate` first")
    comparisons = [_compare([Run(*pair) for pair in x.items()]) for x in by_signature.values()]
    return sorted(comparisons, key=lambda comparison: -len(comparison.systems))


def _find_runs(folders: Sequence[Path]) -> list[RunFolder]:
    paths: dict[Path, None] = {}
    for folder in folders:
        logs = sorted(folder.expanduser().resolve().rglob("metrics.jsonl"))
        found = [log.parent for log in logs if log.with_name("tokenizer.model").exists()]
        require(found, f"{folder} holds no run; make one with `dialogue-jax train`")
        paths |= dict.fromkeys(found)
    return list(map(RunFolder, paths))


def _preference(saved: SavedEvaluation) -> tuple[bool, int]:
    try:
        return saved.result["checkpoint"] == "best", saved.result["step"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{saved.path} is damaged; evaluate that run again") from None


def _compare(runs: list[Run]) -> Comparison:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        settings = run.folder.settings()
        budget = settings.train.steps, settings.train.epochs, settings.train.minutes
        recipe = fixed_settings(settings) | {"train.seed": None}
        groups.setdefault(repr((sorted(recipe.items()), budget)), []).append(run)
    places = [_place(group[0].folder.settings().model) for group in groups.values()]
    root = Path(os.path.commonpath([run.folder.path.parent for run in runs]))

    def named(group: list[Run], place: float, row: str) -> tuple[float, System]:
        """A row of a paper has its name, unless that would be ambiguous."""
        is_unique = row and places.count((place, row)) == 1
        name = row if is_unique else str(group[0].folder.path.relative_to(root))
        return place, System(name, group)

    placed = (named(group, *place) for group, place in zip(groups.values(), places, strict=True))
    return Comparison([system for _, system in sorted(placed, key=lambda pair: pair[0])])


def _place(model: dict[str, Any]) -> tuple[float, str]:
    """In a paper's tables, and the row's name. A model that adds to a row follows it, unnamed."""
    if not (found := find_row(model)):
        return np.inf, ""
    paper, row = found
    place = paper.rows.index(row)
    return (place + 0.5, "") if adds_to(row, model) else (place, row)
