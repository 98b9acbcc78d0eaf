"""Writes the report on a set of runs."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np

from dialogue_jax.metrics.scores import Reference
from dialogue_jax.reporting import formats
from dialogue_jax.reporting.figures import figures_of
from dialogue_jax.reporting.systems import Comparison, find_comparisons
from dialogue_jax.reporting.tables import tables_of
from input_pipeline.errors import require
from input_pipeline.storage import local

_SAMPLES = 10
_MARK = ".dialogue-jax-report"


def report(folders: Sequence[str | Path], output: str | Path = "report") -> Path:
    """On every evaluated run in or under the folders. Gives the path of the page."""
    require(not isinstance(folders, str | Path), "folders must be a list of paths")
    comparisons, output = find_comparisons(list(map(local, folders))), local(output)
    sections = [(comparison, list(tables_of(comparison))) for comparison in comparisons]
    files = {
        "index.html": _page(sections),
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


def _page(sections: Sequence[formats.Section]) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = templates.get_template("page.html")
    return template.render(sections=sections, figures_of=figures_of, samples_of=_samples)


def _samples(comparison: Comparison) -> list[tuple[Reference, dict[str, str]]]:
    """Drawn at random, with each system's reply from its first seed."""
    evaluations = {system.name: system.runs[0].evaluation for system in comparison.systems}
    references = next(iter(evaluations.values())).references()
    replies = {name: evaluation.replies() for name, evaluation in evaluations.items()}
    rows = np.random.default_rng(0).permutation(len(references))[:_SAMPLES]
    return [(references[row], {name: replies[name][row] for name in replies}) for row in rows]
