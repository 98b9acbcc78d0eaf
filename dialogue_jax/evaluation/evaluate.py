"""Scores a run on one split, and saves its replies."""

import dataclasses
import logging
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dialogue_jax import hosts
from dialogue_jax.config import Changes
from dialogue_jax.evaluation import floors
from dialogue_jax.evaluation.controls import controls_for
from dialogue_jax.evaluation.perplexity import Losses, Perplexity
from dialogue_jax.evaluation.saved import SavedEvaluation
from dialogue_jax.likelihood import Likelihood, uncut
from dialogue_jax.metrics.grounding import RECENT_TURNS
from dialogue_jax.metrics.scores import Reference, Scorer, signature
from dialogue_jax.metrics.tally import Resamples, Scores, Tally, resample, summarise
from dialogue_jax.papers import find_published
from dialogue_jax.responder import Responder, load
from dialogue_jax.run.folder import RunFolder
from input_pipeline.cache import digest
from input_pipeline.conversation import SPLITS
from input_pipeline.errors import require, require_known
from input_pipeline.examples import Examples
from input_pipeline.prepare import PreparedCorpus
from input_pipeline.split import Split

logger = logging.getLogger(__name__)


class Request(NamedTuple):
    split: str
    checkpoint: str
    vectors: str | Path | None
    meteor: bool


class Outputs(NamedTuple):
    """What the devices work out. One host then scores it."""

    examples: Examples
    replies: list[str]
    losses: Losses
    spoilt: dict[str, Losses]  # by control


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
    require_scorable(split, limit, vectors)
    responder, run = load(workdir, checkpoint, overrides), RunFolder(workdir)

    def prepare() -> tuple[PreparedCorpus, Examples]:
        corpus = PreparedCorpus(responder.settings.data)
        return corpus, uncut(corpus.examples(split, responder.encoder))[:limit]

    corpus, examples = hosts.leader_first(prepare)
    hosts.require_agreement("data", [corpus.key, len(examples), responder.step])
    logger.info("Scoring %d examples with the checkpoint of step %d", len(examples), responder.step)
    if corpus.key != run.data_key():
        logger.warning(
            "This is not the data that the run was trained on: leakage from that is unknown"
        )
    losses_of = partial(Likelihood(responder.model).losses, responder.weights)
    spoilers = controls_for(responder.model, examples) if controls else {}
    spoilt = {name: losses_of(spoil(examples)) for name, spoil in spoilers.items()}
    outputs = Outputs(examples, responder.answer(examples), losses_of(examples), spoilt)
    request = Request(split, checkpoint, vectors, meteor)
    return hosts.on_leader(lambda: _score(outputs, request, responder, corpus, run))


def _score(
    outputs: Outputs, request: Request, responder: Responder, corpus: PreparedCorpus, run: RunFolder
) -> dict[str, Any]:
    (examples, replies, losses, spoilt), (split, checkpoint, vectors, meteor) = outputs, request
    settings, encoder, limit = responder.settings, responder.encoder, len(examples)
    references = references_of(examples.split, np.arange(limit))
    perplexity = Perplexity(examples, encoder.tokenizer)
    systems = {"model": replies, "echo": floors.echo(examples.split)[:limit]}
    subsets, unigram = {"all": np.arange(limit)}, {}
    if "train" in corpus.splits:
        systems["retrieval"] = floors.retrieval(corpus, split)[:limit]
        subsets["clean"] = np.flatnonzero(~corpus.leaked(split)[examples.conversation])
        train = uncut(corpus.examples("train", encoder))
        unigram = {
            "unigram": perplexity.of(floors.unigram_losses(train, examples, len(encoder.tokenizer)))
        }

    scorer = Scorer(systems, references, vectors, meteor)
    data = {"data": f"{settings.data.corpus}@{corpus.key[:8]}", "split": split}
    parts = data | scorer.signature | {"decoding": settings.decode.signature}
    subsets = {name: rows for name, rows in subsets.items() if len(rows)}

    def of_system(name: str, *extra: Tally) -> dict[str, Resamples]:
        return {subset: scorer.resample(name, rows, extra) for subset, rows in subsets.items()}

    def of_tally(tally: Tally) -> dict[str, Resamples]:
        return {n: resample([tally.of(x)], scorer.conversations[x]) for n, x in subsets.items()}

    def signed(samples: dict[str, Resamples]) -> dict[str, Scores]:
        return {"clean": {"examples": 0}} | {
            name: summarise(samples[name])
            | {"examples": len(rows), "signature": signature(parts | {"subset": name})}
            for name, rows in subsets.items()
        }

    samples = of_system("model", perplexity.of(losses))
    result: dict[str, Any] = signed(samples) | {"controls": {}}
    result["floors"] = {name: signed(of_system(name)) for name in systems if name != "model"}
    result["floors"] |= {name: signed(of_tally(tally)) for name, tally in unigram.items()}
    for name in spoilt:
        result["controls"][name] = signed(of_tally(perplexity.rise(losses, spoilt[name])))
    published = find_published(settings.model, settings.data.corpus) if split == "test" else None
    saved = SavedEvaluation(run.evaluations / f"{split}-step{responder.step}-{digest(parts)[:8]}")
    result |= {
        "published": published and published._asdict(),
        "model": settings.model["name"],
        "split": split,
        "checkpoint": checkpoint,
        "step": responder.step,
        "decoding": dataclasses.asdict(settings.decode),
        "folder": str(saved.path),
    }
    try:
        saved.write(result, samples, systems["model"], references)
    except OSError as error:  # someone else's run can still be scored
        logger.warning("The replies were not saved: %s", error)
        result["folder"] = None
    return result


def require_scorable(split: str, limit: int | None, vectors: str | Path | None) -> None:
    require_known("split", split, SPLITS)
    require(limit is None or limit > 0, "the limit must be at least 1")
    require(not vectors or Path(vectors).is_file(), f"{vectors}: no such file")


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
