"""Writes a sheet for each rater, and apart from them the key that says which run wrote what."""

import csv
import json
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dialogue_jax.config import Changes
from dialogue_jax.evaluation.data import references_of, scored_corpus
from dialogue_jax.evaluation.saved import SavedEvaluation
from dialogue_jax.metrics.grounding import RECENT_TURNS
from dialogue_jax.metrics.scores import Reference
from dialogue_jax.papers import find_paper
from dialogue_jax.replying.responder import load
from dialogue_jax.run.folder import RunFolder
from input_pipeline.errors import require
from input_pipeline.storage.cache import digest

_CELL_CHARACTERS = 30_000  # a spreadsheet's cell holds 32,767


def export(
    workdirs: Sequence[str | Path],
    paper: str,
    output: Path,
    samples: int = 100,
    raters: int = 3,
    split: str = "test",
    overrides: Changes | None = None,
) -> None:
    """Writes sheets with each run's or other system's reply to the same `samples` examples."""
    require(find_paper(paper).rubric, f"the paper {paper} has no questions for raters")
    require(samples > 0 and raters > 0, "there must be at least one sample and one rater")
    require(len({RunFolder(x).path for x in workdirs}) == len(workdirs), "a run is named twice")
    for path in (output / "key.json", output / "sheets"):
        require(not path.exists(), f"{path} exists, and may hold ratings; use another --output")
    folders = {str(workdir): RunFolder(workdir) for workdir in workdirs}
    saved = {name: _saved(x, split) for name, x in folders.items() if not x.config.exists()}
    # Another system may have replied to only a sample.
    pool = sorted(set.intersection(*map(set, saved.values()))) if saved else None
    require(pool != [], f"{' and '.join(saved)} have replied to no example in common")
    systems, first = {}, None
    for name, folder in folders.items():
        if pool and name in saved:
            pairs = [saved[name][x] for x in _drawn(pool, samples)]
        else:
            pairs = list(zip(*_written(folder, split, pool, samples, overrides or {}), strict=True))
        references = [reference for reference, _ in pairs]
        first = first or references
        require(references == first, f"{name} has other {split} data than {workdirs[0]}")
        systems[name] = [reply for _, reply in pairs]
    write_sheets(systems, first or [], paper, output, raters)


def _drawn(rows: Sequence[int], count: int) -> list[int]:
    return np.random.default_rng(0).permutation(rows)[:count].tolist()


def _saved(folder: RunFolder, split: str) -> dict[int, tuple[Reference, str]]:
    """Another system's latest replies to a split, each with its reference, by example."""
    whole = (x for x in SavedEvaluation.all_of(folder) if x.result_if_whole())
    found = [x for x in whole if x.is_external and x.result["split"] == split]
    require(found, f"{folder.path} holds no run, and no replies to the {split} split")
    latest = max(found, key=lambda evaluation: evaluation.result["time"])
    pairs = zip(latest.references(), latest.replies(), strict=True)
    return dict(zip(latest.rows(), pairs, strict=True))


def _written(
    folder: RunFolder, split: str, pool: Sequence[int] | None, count: int, overrides: Changes
) -> tuple[Sequence[Reference], Sequence[str]]:
    """The references of some examples drawn from the pool, or from all, and a run's replies."""
    responder = load(folder.path, overrides=overrides)
    corpus = scored_corpus(folder, responder.settings.data, overrides)
    examples = corpus.examples(split, responder.preprocessor)
    rows = np.array(_drawn(pool or range(len(examples)), count))
    require(rows.max() < len(examples), f"{folder.path} has other {split} data than the others")
    return references_of(examples.split, rows), responder.answer(examples[rows])


def write_sheets(
    systems: dict[str, list[str]],
    references: list[Reference],
    paper: str,
    output: Path,
    raters: int,
) -> None:
    """Writes the key, the instructions and a sheet for each rater.

    The replies to one conversation are together, in an order that differs for each rater.
    """
    salt = digest(systems, references)  # so no id can be guessed, or met in another export
    groups: list[list] = []
    key = {}
    for index, reference in enumerate(references):
        groups.append([])
        for system, replies in systems.items():
            item = f"item{digest(salt, system, index)[:12]}"  # a word, or it might become a number
            key[item] = system
            texts = reference.document, "\n".join(reference.turns[-RECENT_TURNS:]), replies[index]
            groups[-1].append([item, *map(_as_text, texts)])

    rubric, sheets = find_paper(paper).rubric, output / "sheets"
    sheets.mkdir(parents=True)
    (output / "key.json").write_text(json.dumps({"paper": paper, "items": key}, indent=2) + "\n")
    questions = "".join(f"{column}: {question}\n" for column, question in rubric.items())
    (sheets / "instructions.txt").write_text(f"Grade each reply, then save as CSV.\n\n{questions}")
    for rater in range(1, raters + 1):
        shuffle = random.Random(f"{salt}{rater}").sample
        rows = [row for group in shuffle(groups, len(groups)) for row in shuffle(group, len(group))]
        # The byte-order mark tells a spreadsheet that this is UTF-8.
        with (sheets / f"rater{rater}.csv").open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL)
            writer.writerow(["item", "document", "conversation", "reply", *rubric])
            writer.writerows(row + [""] * len(rubric) for row in rows)


def _as_text(text: str) -> str:
    """The text as a cell that no spreadsheet takes for a formula, a number or a date."""
    text = text.strip()[:_CELL_CHARACTERS]
    is_prose = text[:1].isalpha() and (not any(map(str.isdigit, text)) or len(text.split()) > 4)
    return text if not text or (is_prose and text.lower() not in ("true", "false")) else f"'{text}"
