"""A paper: the rows of its tables, the scores that it published, and what it asked its raters."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from dialogue_jax import registry
from dialogue_jax.config import get_config
from dialogue_jax.sizes import RECURRENT_SIZES, TRANSFORMER_SIZES


class Published(NamedTuple):
    """The scores of one row of a paper's tables, and which cannot be compared with ours."""

    scores: dict[str, float]
    not_comparable: tuple[str, ...]


@dataclass(frozen=True)
class Paper:
    """What a package tells `reproduce`, `report` and `judge` about a paper.

    A row of its tables is named `MODEL[,OPTION...]`. The first is the paper's own model.
    """

    title: str
    table: Path  # corpus, row and scores, with a star on each that cannot be compared with ours
    rubric: Mapping[str, str] = field(default_factory=dict)  # questions to grade 0, 1 or 2, by name
    reports_shares: bool = False  # of each grade, in place of the mean grade

    @cached_property
    def published(self) -> dict[tuple[str, str], Published]:
        """The published scores, by corpus and row."""
        published = {}
        for cells in csv.DictReader(self.table.read_text().splitlines(), delimiter="\t"):
            key = cells.pop("corpus"), cells.pop("row")
            scores = {metric: float(cell.rstrip("*")) for metric, cell in cells.items()}
            published[key] = Published(scores, tuple(m for m in cells if cells[m].endswith("*")))
        return published

    @property
    def corpora(self) -> list[str]:
        return list(dict.fromkeys(corpus for corpus, _ in self.published))

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(row for _, row in self.published))

    def model_of(self, row: str) -> ConfigDict:
        """The `model` section of a row's config."""
        return get_config(config_name(row, self.corpora[0])).model

    def adds_to(self, row: str, model: Mapping[str, Any]) -> bool:
        """Whether a model has what the row lacks at every size, such as pretrained weights."""
        theirs, sizes = self.model_of(row), (*TRANSFORMER_SIZES.values(), *RECURRENT_SIZES.values())
        return bool(model.get("pretrained")) or any(
            value is True and not theirs.get(key) and not any(f"model.{key}" in x for x in sizes)
            for key, value in model.items()
        )


def find_paper(name: str) -> Paper:
    return registry.find(registry.PAPERS, name)


def config_name(row: str, corpus: str, *options: str) -> str:
    """The name of the config that trains a row on a corpus."""
    model, *switches = row.split(",")
    return ",".join([f"{model}:{corpus}", *options, *switches])


def find_row(model: Mapping[str, Any]) -> tuple[Paper, str] | None:
    """The row with the name and switches of this `model` section, whatever its size or recipe."""
    for name in registry.names(registry.PAPERS):
        paper = find_paper(name)
        rows = [row for row in paper.rows if row.split(",")[0] == model["name"]]
        sections = list(map(paper.model_of, rows))
        switches = {key for x in sections for key in x if x[key] != sections[0][key]}
        for row, theirs in zip(rows, sections, strict=True):
            if all(model.get(key, theirs[key]) == theirs[key] for key in switches):
                return paper, row
    return None


def find_published(model: Mapping[str, Any], corpus: str) -> Published | None:
    """The scores that a paper gives for this `model` section on a corpus, if any does."""
    found = find_row(model)
    return found and found[0].published.get((corpus, found[1]))
