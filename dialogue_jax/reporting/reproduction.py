"""Trains and evaluates every row of a paper's tables, and reports on them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from dialogue_jax.config import Changes, flatten, get_config, override, settings_of
from dialogue_jax.evaluation.evaluate import evaluate
from dialogue_jax.evaluation.scoring import require_scorable
from dialogue_jax.papers import config_name, find_paper
from dialogue_jax.reporting.report import report
from dialogue_jax.training.train import train
from input_pipeline.errors import InputError, require, require_known
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.storage import paths

logger = logging.getLogger(__name__)


def reproduce(
    paper: str,
    workdir: str | Path,
    *,
    size: str = "paper",
    corpora: Sequence[str] | None = None,
    rows: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    split: str = "test",
    limit: int | None = None,
    vectors: str | Path | None = None,
    meteor: bool = True,
    overrides: Changes | None = None,
) -> dict[str, Any]:
    """Trains and scores every row of a paper's tables, and reports on them.

    Call it again to go on. A corpus is a name, or `NAME=PATH` for a local copy.

    Gives the "finished" run folders, what "failed" with each cause, and the page of the "report".
    """
    tables, root = find_paper(paper), paths.local(workdir)
    for row in rows or ():
        require_known("row", row, tables.rows)
    require_scorable(split, limit, vectors)
    scoring = {"split": split, "limit": limit, "vectors": vectors, "meteor": meteor}
    # All are built first, so that a mistyped setting is met now and not after hours.
    plans = [
        _configs(corpus, rows or tables.rows, size, seeds, overrides or {})
        for corpus in corpora or tables.corpora
    ]
    finished, failed = [], {}

    def attempt(name: str, work: Any, *arguments: Any) -> Any:
        try:
            return work(*arguments)
        except Exception as error:
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            failed[name] = kind + " ".join(str(error).splitlines())
            logger.error("Leaving out %s: %s", name, failed[name])
            return None

    for configs in plans:
        first = next(iter(configs.values()))
        if attempt(first.data.corpus, _prepare, first, split):
            for number, (name, config) in enumerate(configs.items(), 1):
                logger.info("%s (%d of %d)", name, number, len(configs))
                attempt(name, _complete, config, root / name, scoring)
                finished += [] if name in failed else [str(root / name)]
                jax.clear_caches()  # no later row has a use for this one's programs
    page = str(report([root], root / "report")) if finished else None
    return {"finished": finished, "failed": failed, "report": page}


def _configs(
    corpus: str, rows: Sequence[str], size: str, seeds: Sequence[int] | None, overrides: Changes
) -> dict[str, ConfigDict]:
    """The config of each run, by its folder.

    A setting that only some of the models have is changed in those.
    """
    corpus, _, source = corpus.partition("=")
    overrides = {**overrides, **({"data.source": source} if source else {})}
    require(not seeds or "train.seed" not in overrides, "give seeds or train.seed, not both")
    configs, known = {}, set[str]()
    for seed in [{"train.seed": seed} for seed in seeds] if seeds else [{}]:
        for row in rows:
            config = get_config(config_name(row, corpus, *([] if size == "paper" else [size])))
            known |= (settable := flatten(config.to_dict()).keys())
            settings_of(
                override(config, {p: overrides[p] for p in overrides if p in settable} | seed)
            )
            configs[f"{corpus}/{row.replace(',', '-')}/seed-{config.train.seed}"] = config
    for path in overrides:
        require_known("setting", path, known)
    return configs


def _prepare(config: ConfigDict, split: str) -> PreparedCorpus:
    corpus = PreparedCorpus(settings_of(config).data)
    for needed in ("train", split):
        corpus.split(needed)
    return corpus


def _complete(config: ConfigDict, folder: Path, scoring: dict[str, Any]) -> None:
    """Does whatever training and scoring the run still lacks."""
    train(config, folder, {"precision": config.precision})
    # A run keeps its own values of these, which an earlier call may have set otherwise.
    asked = ("decode.", "precision", "data.source", "data.dir")
    overrides = {p: x for p, x in flatten(config.to_dict()).items() if p.startswith(asked)}
    evaluate(folder, **scoring, overrides=overrides, reuse=True)
