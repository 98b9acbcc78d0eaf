"""The tables of a report, in no format yet."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dialogue_jax.evaluation.tables import DOC_BLEU_NOTE, TITLES, format_number
from dialogue_jax.metrics.tally import difference, summarise
from dialogue_jax.reporting.systems import FLOOR, Comparison, Run, System

_ALWAYS = ("perplexity", "bleu1", "bleu2", "bleu4", "chrf", "f1", "distinct2", "length", "support")
_ALONE = {
    "piece_perplexity": "Perplexity per piece",
    "rouge2_recall": "ROUGE-2 recall",
    "contentless": "No content",
}
_LEVEL = 0.05


class TableCell(NamedTuple):
    """A figure, with its interval as the detail."""

    text: str
    detail: str = ""
    strong: bool = False
    deviation: str = ""  # over seeds


class TableRow(NamedTuple):
    """The cells of one system."""

    name: str
    cells: list[TableCell]
    kind: str = "ours"  # or "paper" or "floor"


class Table(NamedTuple):
    """Rows under a header, with a note on how to read them."""

    title: str
    header: list[str]
    rows: list[TableRow]
    note: str


def tables_of(comparison: Comparison, columns: Sequence[str] | None = None) -> Iterator[Table]:
    """A report's tables of scores, of paired differences, and of training."""
    scored = {metric for system in comparison.systems for metric in system.result["all"]}
    metrics = [metric for metric in columns or _usual_metrics(comparison) if metric in scored]
    for subset in comparison.subsets:
        yield _scores(comparison, subset, metrics)
        if comparison.rivals:
            yield _differences(comparison, subset, metrics)
    if comparison.trained:
        yield _training(comparison)


def _usual_metrics(comparison: Comparison) -> list[str]:
    """The paper's columns, and those without which they would mislead."""
    published = [system.result["published"] for system in comparison.systems]
    wanted = {*_ALWAYS, *(metric for row in published if row for metric in row["scores"])}
    return [metric for metric in TITLES if metric in wanted]


def _header(metrics: Sequence[str]) -> list[str]:
    """The title of each metric, in a form that stands alone as a column's heading."""
    return [_ALONE.get(metric, TITLES[metric]) for metric in metrics]


def _over_seeds(system: System, subset: str, metrics: Sequence[str]) -> TableRow:
    scores = summarise(system.resamples(subset))

    def cell(metric: str) -> TableCell:
        deviation = system.deviation(subset, metric) if metric in scores else None
        text = "" if deviation is None else format_number(deviation)
        return _cell(scores, metric)._replace(deviation=text)

    return TableRow(system.name, list(map(cell, metrics)))


def _cell(scores: Mapping[str, Any], metric: str) -> TableCell:
    if metric not in scores:
        return TableCell("")
    interval = " to ".join(map(format_number, scores["intervals"][metric]))
    return TableCell(format_number(scores[metric]), interval)


def _scores(comparison: Comparison, subset: str, metrics: Sequence[str]) -> Table:
    rows = []
    for system in comparison.systems:
        rows.append(_over_seeds(system, subset, metrics))
        paper = system.result["published"]
        if paper and subset == "all":
            cells = {
                metric: TableCell(format_number(value) + "*" * (metric in paper["not_comparable"]))
                for metric, value in paper["scores"].items()
            }
            rows.append(
                TableRow("published", [cells.get(m, TableCell("")) for m in metrics], "paper")
            )
    for name, floor in comparison.result["floors"].items():
        rows.append(TableRow(name + FLOOR, [_cell(floor[subset], m) for m in metrics], "floor"))
    note = "With 95% intervals over conversations."
    if any(len(system.runs) > 1 for system in comparison.systems):
        note += " A row of several seeds has their mean and standard deviation."
    if "doc_bleu" in metrics:
        note += f" {DOC_BLEU_NOTE}"
    if any(row.kind == "paper" for row in rows):
        note += " Published rows are an indication: their words are not ours."
        note += " A starred figure cannot be compared at all."
    if not all(run.checkpoint for run in comparison.runs):
        note += " Stale scores are not known to be of a run's best or latest checkpoint."
    if not comparison.has_one_clean_subset:
        counts = (f"{x.name} {x.result['clean']['examples']:,}" for x in comparison.systems)
        note += " These runs share no clean subset, and the floors go by the first one's training"
        note += f" data. Examples known to be clean: {', '.join(counts)}."
    count = comparison.result[subset]["examples"]
    title = f"All {count:,} examples" if subset == "all" else f"The {count:,} clean examples"
    return Table(title, _header(metrics), rows, note)


def _differences(comparison: Comparison, subset: str, metrics: Sequence[str]) -> Table:
    baseline, rows = comparison.baseline_resamples(subset), []
    for system in comparison.rivals:
        scores = difference(system.resamples(subset), baseline)
        cells = [_cell(scores, m)._replace(strong=scores["p"].get(m, 1) < _LEVEL) for m in metrics]
        rows.append(TableRow(system.name, cells))
    note = (
        f"A paired bootstrap over conversations. Bold is p < {_LEVEL}, with no correction for the "
        "number of tests. It shows that these runs differ, not that another seed would."
    )
    which = "all" if subset == "all" else "the clean"
    title = f"Differences from {comparison.baseline}, on {which} examples"
    return Table(title, _header(metrics), rows, note)


def _training(comparison: Comparison) -> Table:
    def row(system: System) -> TableRow:
        figures = [
            (run.log[-1]["epoch"], run.log[-1]["seconds"] / 60, run.minutes_per_epoch)
            for run in system.runs
            if run.log
        ]
        steps = ", ".join(map(_scored_at, system.runs))
        means = map(format_number, np.mean(figures, 0)) if figures else [""] * 3
        return TableRow(
            system.name, [TableCell(text) for text in (str(len(system.runs)), *means, steps)]
        )

    header = ["Seeds", "Epochs", "Minutes", "Minutes an epoch", "Scored at step"]
    note = "Means over the seeds. Short runs show that models learn, not how they rank."
    return Table("Training", header, list(map(row, comparison.trained)), note)


def _scored_at(run: Run) -> str:
    result = run.evaluation.result
    facts = filter(None, (run.checkpoint or "stale", result.get("precision")))
    return f"{result['step']} ({', '.join(facts)})"
