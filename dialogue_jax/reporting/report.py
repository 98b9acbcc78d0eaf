"""Writes the report on a set of runs."""

import base64
import functools
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np

from dialogue_jax.evaluation.tables import TITLES
from dialogue_jax.metrics.scores import Reference
from dialogue_jax.reporting import formats
from dialogue_jax.reporting.figures import figures_of
from dialogue_jax.reporting.systems import Comparison, find_comparisons, set_against
from dialogue_jax.reporting.tables import tables_of
from input_pipeline.errors import require, require_known
from input_pipeline.storage.paths import local

_MARK = ".dialogue-jax-report"


def report(
    folders: Sequence[str | Path],
    output: str | Path = "report",
    *,
    columns: Sequence[str] | None = None,
    baseline: str | None = None,
    examples: int = 100,
) -> Path:
    """Reports on every evaluated run or system in or under the folders. Gives the page's path.

    `columns` are metrics, and `baseline` is the row, folder or floor that the rest are set against.
    The page has the replies to so many `examples`.
    """
    require(not isinstance(folders, str | Path), "folders must be a list of paths")
    require(not isinstance(columns, str), "columns must be a list of metrics")
    require(examples >= 0, "the number of examples cannot be negative")
    comparisons, output = find_comparisons(list(map(local, folders))), local(output)
    comparisons = set_against(comparisons, str(baseline)) if baseline else comparisons
    scored = {m for x in comparisons for run in x.runs for m in run.evaluation.result["all"]}
    for column in columns or ():
        require_known("column", column, TITLES)
        require(column in scored, f"none of these systems has a score for {column}")
    sections = [(comparison, list(tables_of(comparison, columns))) for comparison in comparisons]
    files = {
        "index.html": _page(sections, examples),
        "tables.md": formats.markdown(sections),
        "tables.tex": formats.latex(sections),
        "scores.csv": formats.spreadsheet(comparisons),
    }
    for path in () if (output / _MARK).exists() else map(output.joinpath, files):
        require(not path.exists(), f"{path} is not from an earlier report; use another --output")
    output.mkdir(parents=True, exist_ok=True)
    (output / _MARK).touch()
    for name, text in files.items():
        (output / name).write_text(text, encoding="utf-8")
    return output / "index.html"


def _page(sections: Sequence[formats.Section], examples: int) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = templates.get_template("page.html")
    samples_of = functools.partial(_samples, count=examples)
    return template.render(sections=sections, figures_of=figures_of, samples_of=samples_of)


def _samples(comparison: Comparison, count: int) -> list[tuple[Reference, dict[str, str]]]:
    """Examples drawn at random, in their order, with each system's reply from its first seed."""
    evaluations = {system.name: system.runs[0].evaluation for system in comparison.systems}
    references = next(iter(evaluations.values())).references()
    replies = {name: evaluation.replies() for name, evaluation in evaluations.items()}
    rows = np.sort(np.random.default_rng(0).permutation(len(references))[:count])
    return [(references[row], {name: replies[name][row] for name in replies}) for row in rows]
