"""Scores a run on one split, and saves its replies."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from dialogue_jax import hosts
from dialogue_jax.config import Changes
from dialogue_jax.evaluation.controls import controls_for, swapped_sample
from dialogue_jax.evaluation.data import SeenCorpora, sample, scored_corpus
from dialogue_jax.evaluation.floors import unigram_losses
from dialogue_jax.evaluation.perplexity import Losses, Perplexity
from dialogue_jax.evaluation.saved import SavedEvaluation
from dialogue_jax.evaluation.scoring import Scoreboard, Task, require_scorable
from dialogue_jax.metrics.tally import resample, summarise
from dialogue_jax.papers import find_published
from dialogue_jax.replying.responder import Responder, load
from dialogue_jax.run.checkpoints import weights_key
from dialogue_jax.run.folder import RunFolder
from dialogue_jax.training.likelihood import Likelihood, uncut
from input_pipeline.storage.cache import digest
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.tokenizer import EOS

logger = logging.getLogger(__name__)


class _Outputs(NamedTuple):
    """What the devices work out. One host then scores it."""

    examples: Examples
    tokens: np.ndarray  # of each reply
    losses: Losses
    swapped_rows: np.ndarray  # the sample that was scored again with other documents
    swapped_losses: Losses
    spoilt: Mapping[str, Losses]  # by control


def evaluate(
    workdir: str | Path,
    split: str = "test",
    limit: int | None = None,
    *,
    checkpoint: str = "best",
    controls: bool = False,
    vectors: str | Path | None = None,
    meteor: bool = True,
    overrides: Changes | None = None,
    reuse: bool = False,
) -> dict[str, Any]:
    """Scores a run on a split, and saves its replies.

    The result has the "verdict", the scores on "all" and on the "clean" examples, and those of the
    "floors", which are trivial systems that any model should beat.

    With `reuse`, an evaluation that was saved from the same weights, data and settings will do.
    """
    require_scorable(split, limit, vectors)
    responder, run = load(workdir, checkpoint, overrides), RunFolder(workdir)
    about = _about(responder, run) | {"split": split, "checkpoint": checkpoint}

    def prepare() -> tuple[Task, Examples, SeenCorpora]:
        corpus = scored_corpus(run, responder.settings.data, overrides or {})
        examples = uncut(corpus.examples(split, responder.preprocessor))
        task = Task(corpus, split, sample(examples.split, limit), vectors, meteor)
        return task, examples[task.rows], SeenCorpora.of(run, corpus)

    task, examples, seen = hosts.leader_first(prepare)
    hosts.require_agreement("data", [task.corpus.key, len(examples), responder.step])
    decoding = responder.settings.decoding().signature
    key = digest(about["weights"], about["precision"], decoding, task.key, seen.keys)
    saved = SavedEvaluation(run.evaluations / f"{split}-step{responder.step}-{key[:8]}")
    earlier = hosts.on_leader(saved.result_if_whole)
    if reuse and earlier and (earlier["controls"] or not controls):
        logger.info("The checkpoint of step %d has already been scored", responder.step)
        return earlier | {"folder": str(saved.path)}

    logger.info("Scoring %d examples with the checkpoint of step %d", len(examples), responder.step)
    outputs = _run_model(responder, examples, controls)

    def finish() -> dict[str, Any]:
        board, findings = _score(outputs, responder, task, seen)
        findings["controls"] = findings["controls"] or (earlier["controls"] if earlier else {})
        return saved.keep(board, about | findings)

    return hosts.on_leader(finish)


def _about(responder: Responder, run: RunFolder) -> dict[str, Any]:
    """The facts that identify the model that wrote the replies."""
    narrowest = min((x.dtype for x in jax.tree.leaves(responder.weights)), key=lambda x: x.itemsize)
    return {
        "model": responder.settings.model["name"],
        "step": responder.step,
        "weights": weights_key(run.checkpoints, responder.step),
        "precision": narrowest.name,
        "decoding": dataclasses.asdict(responder.settings.decoding()),
        "reads_documents": responder.reads_documents,
    }


def _run_model(responder: Responder, examples: Examples, controls: bool) -> _Outputs:
    spoilers = controls_for(responder.model, examples) if controls else {}
    rows, swapped = swapped_sample(responder.model, examples)
    parts = [examples, swapped, *(spoil(examples) for spoil in spoilers.values())]
    # All in one pass, since each would otherwise be compiled for shapes of its own.
    losses = Likelihood(responder.model).losses(responder.weights, Examples.concatenate(parts))
    plain, swapped_losses, *spoilt = np.split(losses, np.cumsum([len(x) for x in parts[:-1]]))
    by_control = dict(zip(spoilers, spoilt, strict=True))
    return _Outputs(examples, responder.writer()(examples), plain, rows, swapped_losses, by_control)


def _score(
    outputs: _Outputs, responder: Responder, task: Task, seen: SeenCorpora
) -> tuple[Scoreboard, dict[str, Any]]:
    """The scoreboard, and apart from it the cut replies, controls and published scores."""
    examples, tokens, losses, rows, swapped_losses, spoilt = outputs
    settings, tokenizer = responder.settings, responder.preprocessor.tokenizer
    replies = [responder.text(reply, examples[[row]]) for row, reply in enumerate(tokens)]
    perplexity = Perplexity(examples, tokenizer)
    board = Scoreboard(task, seen, replies, settings.decoding().signature, [perplexity.of(losses)])
    if seen.own:
        train = uncut(seen.own.examples("train", responder.preprocessor))
        unigram = perplexity.of(unigram_losses(train, examples, len(tokenizer)))
        board.samples["unigram"] = board.resample(unigram)
    document_use = None
    if len(rows):
        rise = Perplexity(examples[rows], tokenizer).rise(losses[rows], swapped_losses)
        document_use = summarise(resample([rise], examples.conversation[rows]))
    rises = {name: board.resample(perplexity.rise(losses, spoilt[name])) for name in spoilt}
    published = task.split == "test" and find_published(settings.model, settings.data.corpus)
    return board, {
        "cut": 100 * float(np.mean([EOS not in reply for reply in tokens])),
        "document_use": document_use,
        "controls": {name: board.signed(samples) for name, samples in rises.items()},
        "published": published._asdict() if published else None,
    }
