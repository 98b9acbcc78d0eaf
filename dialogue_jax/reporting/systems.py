"""Finds evaluated runs, and sorts them into sets that can be compared."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dialogue_jax.evaluation.saved import EXTERNAL, SavedEvaluation
from dialogue_jax.metrics.scores import parts_of
from dialogue_jax.metrics.tally import Resamples
from dialogue_jax.papers import find_row
from dialogue_jax.run.checkpoints import ranked_steps, weights_key
from dialogue_jax.run.folder import RunFolder, fixed_settings
from input_pipeline.errors import require, require_known

logger = logging.getLogger(__name__)

FLOOR = " floor"  # ends the name of a floor's row
_STALE = " (stale)"


@dataclass(frozen=True)
class Run:
    """The folder of a run or of another system, with one of its evaluations."""

    folder: RunFolder
    evaluation: SavedEvaluation
    checkpoint: str | None  # what was scored: "best", "latest" or EXTERNAL; None if it is stale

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
    """The runs that differ in their seed alone."""

    name: str
    runs: list[Run]

    @property
    def result(self) -> dict[str, Any]:
        return self.runs[0].evaluation.result

    def resamples(self, subset: str) -> Resamples:
        """The resampled scores, averaged over the seeds."""
        each = [run.evaluation.resamples(subset) for run in self.runs]
        shared = (metric for metric in each[0] if all(metric in samples for samples in each))
        return {metric: np.mean([samples[metric] for samples in each], 0) for metric in shared}

    def deviation(self, subset: str, metric: str) -> float | None:
        """The sample standard deviation of a score over the seeds, if there are several."""
        scores = [run.evaluation.result[subset][metric] for run in self.runs]
        return float(np.std(scores, ddof=1)) if len(scores) > 1 else None


@dataclass(frozen=True)
class Comparison:
    """Systems that were scored alike, and the name of the one that the others are set against."""

    systems: list[System]  # our runs first
    baseline: str  # it may be a floor

    @property
    def result(self) -> dict[str, Any]:
        return self.systems[0].result

    @property
    def title(self) -> str:
        parts = self.runs[0].evaluation.signature
        return f"{parts['data'].partition('@')[0]}, {parts['split']} split, {parts['decoding']}"

    @property
    def trained(self) -> list[System]:
        return [system for system in self.systems if system.runs[0].checkpoint != EXTERNAL]

    @property
    def rivals(self) -> list[System]:
        return [system for system in self.systems if system.name != self.baseline]

    def baseline_resamples(self, subset: str) -> Resamples:
        for system in self.systems:
            if system.name == self.baseline:
                return system.resamples(subset)
        return self.runs[0].evaluation.resamples(subset, self.baseline.removesuffix(FLOOR))

    @property
    def subsets(self) -> list[str]:
        total, clean = (self.result[subset]["examples"] for subset in ("all", "clean"))
        return ["all", "clean"] if 0 < clean < total and self.has_one_clean_subset else ["all"]

    @property
    def runs(self) -> list[Run]:
        return [run for system in self.systems for run in system.runs]

    @property
    def has_one_clean_subset(self) -> bool:
        """Whether the same examples are clean for every run, as when they trained on the same."""
        signatures = (run.evaluation.result["clean"].get("signature", "") for run in self.runs)
        return len({parts_of(signature).get("subset") for signature in signatures}) == 1


def find_comparisons(folders: Sequence[Path]) -> list[Comparison]:
    """The sets of evaluations that share a signature, those with the most systems first."""
    by_signature: dict[str, dict[RunFolder, Run]] = {}
    for folder in _find_runs(folders):
        for run in _evaluations_of(folder):  # of several with one signature, the last stays
            by_signature.setdefault(run.evaluation.result["all"]["signature"], {})[folder] = run
    require(by_signature, "none of these runs has scores yet; use `dialogue-jax evaluate` first")
    groups = [list(runs.values()) for runs in by_signature.values()]
    current = {run.folder for runs in groups for run in runs if run.checkpoint}
    # A set in which all is stale is of no more use once each of its runs has been scored again.
    groups = [runs for runs in groups if any(x.checkpoint or x.folder not in current for x in runs)]
    for path in {run.folder.path: None for runs in groups for run in runs if not run.checkpoint}:
        logger.warning("Scores of %s are stale; evaluate it again", path)
    comparisons = map(_compare, _with_other_systems(groups))
    return sorted(comparisons, key=lambda comparison: -len(comparison.systems))


def set_against(comparisons: Sequence[Comparison], baseline: str) -> list[Comparison]:
    """Makes this row, folder or floor the baseline of each comparison that has it."""

    def rows_by_alias(comparison: Comparison) -> dict[str, str]:
        floors = comparison.result["floors"]
        rows = {alias: name + FLOOR for name in floors for alias in (name, name + FLOOR)}
        for system in comparison.systems:
            rows |= dict.fromkeys((system.name, system.name.removesuffix(_STALE)), system.name)
            if any(run.folder.path == Path(baseline).expanduser().resolve() for run in system.runs):
                rows[baseline] = system.name
        return rows

    aliases = list(map(rows_by_alias, comparisons))
    require_known("baseline", baseline, {alias for rows in aliases for alias in rows})
    pairs = zip(comparisons, aliases, strict=True)
    return [replace(x, baseline=rows.get(baseline, x.baseline)) for x, rows in pairs]


def _with_other_systems(groups: Sequence[list[Run]]) -> Iterable[list[Run]]:
    """Adds each other system to the groups of our runs that were scored as it was.

    It has no decoding of ours, so that part of a signature does not count.
    """
    ours = [list(runs) for runs in groups if not runs[0].evaluation.is_external]
    alone = []
    for runs in (runs for runs in groups if runs[0].evaluation.is_external):
        mismatches = [_mismatch(runs[0], group[0]) for group in ours]
        for group in (x for x, mismatch in zip(ours, mismatches, strict=True) if not mismatch):
            group.extend(runs)
        if all(mismatches):
            alone.append(runs)
        if ours and all(mismatches):
            message = "Scores of %s stand apart: their signature differs from a run's in %s"
            closest = min(mismatches, key=len)
            logger.warning(message, runs[0].folder.path, ", ".join(closest))
    return [*ours, *alone]


def _mismatch(first: Run, second: Run) -> list[str]:
    """The parts in which two signatures differ, but for the decoding."""
    ours, theirs = first.evaluation.signature, second.evaluation.signature
    return [part for part in ours if part != "decoding" and ours[part] != theirs.get(part)]


def _find_runs(folders: Sequence[Path]) -> list[RunFolder]:
    paths: dict[Path, None] = {}
    for folder in folders:
        root = folder.expanduser().resolve()
        trained = {
            x.parent for x in root.rglob("tokenizer.model") if (x.parent / "checkpoints").exists()
        }
        scored = {x.parents[2] for x in root.rglob("evaluations/*/scores.json")}
        found = sorted(trained | scored)
        require(found, f"{folder} holds no run; make one with `dialogue-jax train`")
        paths |= dict.fromkeys(found)
    return list(map(RunFolder, paths))


def _evaluations_of(folder: RunFolder) -> list[Run]:
    """A folder's stale evaluations and then its current ones, each from the oldest on."""
    current = {
        weights_key(folder.checkpoints, step): which
        for which in ("latest", "best")
        for step in ranked_steps(folder.checkpoints, which)[:1]
    }
    runs = []
    for saved in SavedEvaluation.all_of(folder):
        if result := saved.result_if_whole():
            weights = result.get("weights")  # earlier versions did not record them
            checkpoint = EXTERNAL if saved.is_external else weights and current.get(weights)
            runs.append(Run(folder, saved, checkpoint))
        else:
            logger.warning("Leaving out %s, which is damaged", saved.path)
    if not runs:
        logger.warning("Leaving out %s, which has not been evaluated", folder.path)

    def preference(run: Run) -> tuple[bool, float, int]:
        result = run.evaluation.result
        return bool(run.checkpoint), result.get("time", 0), result.get("step", 0)

    return sorted(runs, key=preference)


def _compare(runs: list[Run]) -> Comparison:
    by_recipe: dict[str, list[Run]] = {}
    for run in runs:
        by_recipe.setdefault(_recipe(run), []).append(run)
    root = Path(os.path.commonpath([run.folder.path.parent for run in runs]))
    groups = sorted(((_place(x[0]), x) for x in by_recipe.values()), key=lambda pair: pair[0][0])
    folders = [str(group[0].folder.path.relative_to(root)) for _, group in groups]
    rows = [row for (_, row), _ in groups]

    def named(group: list[Run], row: str, folder: str) -> System:
        """The name of a system, which is that of its paper's row unless that is ambiguous."""
        name = row if row and rows.count(row) == 1 and row not in folders else folder
        return System(name if all(run.checkpoint for run in group) else name + _STALE, group)

    systems = list(map(named, (group for _, group in groups), rows, folders))
    return Comparison(systems, systems[0].name)


def _recipe(run: Run) -> str:
    """A key that is the same for runs that differ in their seed alone."""
    if run.evaluation.is_external:
        return str(run.folder.path)
    settings = run.folder.settings()
    budget = settings.train.steps, settings.train.epochs, settings.train.minutes
    recipe = fixed_settings(settings) | {"train.seed": None}
    return repr((sorted(recipe.items()), budget, run.folder.record().data_key))


def _place(run: Run) -> tuple[float, str]:
    """A run's place in a paper's tables, and its row. One that adds to a row comes after it."""
    if run.evaluation.is_external or not (found := find_row(model := run.folder.settings().model)):
        return np.inf, ""
    paper, row = found
    place = paper.rows.index(row)
    return (place + 0.5, "") if paper.adds_to(row, model) else (place, row)
