"""Reads filled sheets back, and gives each run's grades with the raters' agreement."""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dialogue_jax.evaluation.tables import format_table
from dialogue_jax.metrics.agreement import fleiss_kappa
from dialogue_jax.papers import find_paper
from input_pipeline.errors import InputError, located, require
from input_pipeline.reading.formats.rows import read_rows
from input_pipeline.storage.files import all_lines, read_text

GRADES = (0, 1, 2)
_GRADE = re.compile(r"'?\+?([012])(?:[.,]0*)?")  # as typed, or as a spreadsheet shows numbers


def score_sheets(key: Path, sheets: Sequence[Path]) -> dict[str, Any]:
    """Each run's grades for each question, with the raters' agreement."""
    text = read_text(key)
    try:
        record = json.loads(text)
        rubric, items = find_paper(record["paper"]).rubric, dict(record["items"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{key} is not a key from `judge export`") from None
    require(len({path.resolve() for path in sheets}) == len(sheets), "a sheet is named twice")
    grades = np.array([_read(sheet, items, rubric) for sheet in sheets])  # rater, item, question
    votes = (grades[..., None] == GRADES).sum(0)

    def summary(votes: np.ndarray) -> dict[str, Any]:
        shares = votes.sum(0) / votes.sum()
        mean = float(shares @ GRADES)
        return {"mean": mean, "shares": (100 * shares).tolist(), "kappa": fleiss_kappa(votes)}

    writers = np.array(list(items.values()))
    runs = {
        run: {question: summary(votes[writers == run, i]) for i, question in enumerate(rubric)}
        for run in dict.fromkeys(items.values())
    }
    return {"paper": record["paper"], "raters": len(sheets), "runs": runs}


def format_judgement(result: dict[str, Any]) -> str:
    def cells(question: str, grades: dict[str, Any]) -> list[tuple[str, str]]:
        kappa = "kappa", "-" if grades["kappa"] is None else f"{grades['kappa']:.3f}"
        if not find_paper(result["paper"]).reports_shares:
            return [(question, f"{grades['mean']:.2f}"), kappa]
        shares = [f"{share:.1f}%" for share in reversed(grades["shares"])]
        return [*zip(("+2", "+1", "0"), shares, strict=True), kappa]

    rows = {
        run: [cell for pair in questions.items() for cell in cells(*pair)]
        for run, questions in result["runs"].items()
    }
    header = [f"{result['raters']} raters", *(title for title, _ in next(iter(rows.values())))]
    return format_table(
        [header, *([run, *(value for _, value in row)] for run, row in rows.items())]
    )


def _read(sheet: Path, items: Collection[str], questions: Collection[str]) -> list[list[int]]:
    """The grades of each item, in the key's order."""
    columns, found = {name: [name] for name in ("item", *questions)}, {}
    # Only ids and digits are read, so an encoding that accepts any byte serves for every sheet.
    for line, row in read_rows(sheet, all_lines(sheet, "iso-8859-15"), columns, columns):
        item = row["item"].lower()
        with located(sheet, line):
            require(item in items, f"{item[:30]!r} is not in the key; is it from another export?")
            require(item not in found, f"{item} is graded twice")
            found[item] = [_grade(question, row[question]) for question in questions]
    absent = [item for item in items if item not in found]
    require(not absent, f"{sheet} lacks {len(absent)} of the items, such as {absent[:1]}")
    return [found[item] for item in items]


def _grade(question: str, cell: str) -> int:
    if not (match := _GRADE.fullmatch(cell)):
        raise InputError(f"{question} must be 0, 1 or 2, not {cell[:20]!r}")
    return int(match[1])
