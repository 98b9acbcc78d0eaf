"""Scores a run on one split, and saves its replies."""

import dataclasses
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from dialogue_jax.config import Changes
from dialogue_jax.evaluation import floors
from dialogue_jax.evaluation.controls import controls_for
from dialogue_jax.evaluation.perplexity import Perplexity
from dialogue_jax.likelihood import Likelihood, uncut
from dialogue_jax.metrics.grounding import RECENT_TURNS
from dialogue_jax.metrics.replies import write_records
from dialogue_jax.metrics.scores import Reference, Scorer, signature
from dialogue_jax.metrics.tally import Scores, summarise
from dialogue_jax.responder import load
from dialogue_jax.run.folder import RunFolder
from input_pipeline.cache import digest
from input_pipeline.conversation import SPLITS
from input_pipeline.errors import require, require_known
from input_pipeline.prepare import PreparedCorpus
from input_pipeline.split import Split

logger = logging.getLogger(__name__)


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
) -> dict[str, Any]:
    """The scores on "all" and on the "clean" examples, and under "floors" the same for those."""
    require_known("split", split, SPLITS)
    require(limit is None or limit > 0, "the limit must be at least 1")
    require(not vectors or Path(vectors).is_file(), f"{vectors}: no such file")
    responder, run = load(workdir, checkpoint, overrides), RunFolder(workdir)
    settings, encoder, model = responder.settings, responder.encoder, responder.model
    corpus = PreparedCorpus(settings.data)
    examples = uncut(corpus.examples(split, encoder))[:limit]
    references = references_of(examples.split, np.arange(len(examples)))

    logger.info("Scoring %d examples with the checkpoint of step %d", len(examples), responder.step)
    likelihood, perplexity = Likelihood(model), Perplexity(examples, encoder.tokenizer)
    losses = likelihood.losses(responder.weights, examples)
    systems = {"model": responder.answer(examples), "echo": floors.echo(examples.split)[:limit]}
    subsets, unigram = {"all": np.arange(len(examples))}, {}
    if corpus.key != run.data_key():
        logger.warning(
            "This is not the data that the run was trained on: leakage from that is unknown"
        )
    if "train" in corpus.splits:
        systems["retrieval"] = floors.retrieval(corpus, split)[:limit]
        subsets["clean"] = np.flatnonzero(~corpus.leaked(split)[examples.conversation])
        train = uncut(corpus.examples("train", encoder))
        unigram = {"unigram": perplexity.of(floors.unigram_losses(train, examples))}

    scorer = Scorer(systems, references, vectors, meteor)
    data = {"data": f"{settings.data.corpus}@{corpus.key[:8]}", "split": split}
    parts = data | scorer.signature | {"decoding": settings.decode.signature}

    def on_subsets(score: Any) -> dict[str, Scores]:
        found = {name: score(rows) for name, rows in subsets.items() if len(rows)}
        signed = {n: s | {"signature": signature(parts | {"subset": n})} for n, s in found.items()}
        return {"all": {}, "clean": {"examples": 0}} | signed

    def of_system(name: str, *extra: Any) -> dict[str, Scores]:
        return on_subsets(lambda rows: scorer.scores(name, rows, extra))

    def of_tally(tally: Any) -> dict[str, Scores]:
        return on_subsets(lambda rows: summarise([tally.of(rows)], scorer.conversations[rows]))

    result: dict[str, Any] = of_system("model", perplexity.of(losses))
    result["floors"] = {name: of_system(name) for name in systems if name != "model"}
    result["floors"] |= {name: of_tally(tally) for name, tally in unigram.items()}
    result["controls"] = {
        name: of_tally(
            perplexity.rise(losses, likelihood.losses(responder.weights, spoil(examples)))
        )
        for name, spoil in (controls_for(model.reads, examples) if controls else {}).items()
    }
    published = model.published.get(settings.data.corpus) if split == "test" else None
    folder = run.path / "evaluations" / f"{split}-step{responder.step}-{digest(parts)[:8]}"
    result |= {
        "published": published and published._asdict(),
        "model": settings.model["name"],
        "step": responder.step,
        "decoding": dataclasses.asdict(settings.decode),
        "folder": str(folder),
    }
    _save(folder, result, systems["model"], references)
    return result


def references_of(split: Split, examples: np.ndarray) -> list[Reference]:
    """Whole and uncut, with the turns before each."""
    turns, firsts = split.reply_turns[examples], split.conversations.offsets
    conversations = np.searchsorted(firsts, turns, side="right") - 1
    documents = {
        number: split.text(number) for number in np.unique(split.documents[turns]).tolist()
    }
    references = []
    for turn, conversation in zip(turns.tolist(), conversations.tolist(), strict=True):
        start = max(turn - RECENT_TURNS, firsts[conversation])
        *history, reply = map(split.text, split.conversations.values[start : turn + 1])
        references.append(Reference(reply, conversation, documents[split.documents[turn]], history))
    return references


def _save(folder: Path, result: dict, replies: list[str], references: list[Reference]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_records(folder / "predictions.jsonl", ({"reply": reply} for reply in replies))
        write_records(
            folder / "references.jsonl", (reference._asdict() for reference in references)
        )
        (folder / "scores.json").write_text(json.dumps(result, indent=2) + "\n")
    except OSError as error:  # someone else's run can still be scored
        logger.warning("The replies were not saved: %s", error)
        result["folder"] = None
