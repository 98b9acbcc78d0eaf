"""What each command does. Each imports its own libraries, so that none waits for the others'."""

import importlib.util
import json
import os
import signal
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import dialogue_jax
from input_pipeline.errors import require
from input_pipeline.storage.cache import digest, local_copy
from input_pipeline.storage.files import STDIN

_SCORING = ("vectors", "meteor", "overrides")


def train(arguments: Namespace) -> None:
    if arguments.config is None:
        done = dialogue_jax.resume(arguments.workdir, arguments.overrides)
    else:
        done = dialogue_jax.train(arguments.config, arguments.workdir, arguments.overrides)
    print(f"Trained {done.step:,} steps on {done.examples:,} examples in {arguments.workdir}")
    if done.best_loss is not None:
        print(
            f"Kept step {done.best_step:,} as the best, with validation loss {done.best_loss:.3f}"
        )


def evaluate(arguments: Namespace) -> None:
    from dialogue_jax.evaluation.tables import format_evaluation

    options = _named(arguments, "workdir", "split", "limit", *_SCORING)
    require(bool(arguments.config) == bool(arguments.replies), "--config and --replies go together")
    if arguments.replies:
        decoding = any(path.startswith("decode.") for path in arguments.overrides)
        for_a_run = arguments.controls or arguments.distributed or arguments.checkpoint != "best"
        refusal = "--replies takes no decoding options, --checkpoint, --controls or processes"
        require(not (decoding or for_a_run), refusal)
        options |= _named(arguments, "config", "replies", "encoding")
        result = dialogue_jax.evaluate_replies(**options)
    else:
        refusal = "--encoding goes with --replies; the corpus's is --config.data.encoding"
        require(arguments.encoding == "utf-8", refusal)
        result = dialogue_jax.evaluate(**options, **_named(arguments, "checkpoint", "controls"))
    _show(arguments, result, lambda x: format_evaluation(x, arguments.full or arguments.controls))


def generate(arguments: Namespace) -> None:
    from dialogue_jax import hosts
    from input_pipeline.reading.formats import read_conversations

    with hosts.together():
        path = STDIN if arguments.input == "-" else local_copy(arguments.input)
        conversations = list(read_conversations(path, arguments.encoding, arguments.columns))
    responder = _load(arguments)
    if arguments.distributed:
        library = responder.library and responder.library.key
        hosts.require_agreement("input", digest(conversations, library))
    for reply in responder.responses(conversations):
        print(json.dumps({"turns": reply.turns} | reply.row(), ensure_ascii=False))


def chat(arguments: Namespace) -> None:
    from dialogue_jax.cli.chat import Chat

    Chat(_load(arguments), arguments.encoding).run()


def serve(arguments: Namespace) -> None:
    installed = all(map(importlib.util.find_spec, ("fastapi", "uvicorn")))
    require(installed, "the server needs the serve extra: in the checkout, pip install '.[serve]'")
    api_key = arguments.api_key or os.environ.get("DIALOGUE_JAX_API_KEY")
    options = _named(arguments, "host", "port", "checkpoint", "overrides", "document", "encoding")
    # Ctrl-C then ends the process as SIGTERM does, where Python would wait for a compiler at work.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        dialogue_jax.serve(arguments.workdir, api_key=api_key, **options)
    finally:
        signal.signal(signal.SIGINT, handler)


def export(arguments: Namespace) -> None:
    step = dialogue_jax.export(arguments.workdir, arguments.output, arguments.checkpoint)
    print(f"Exported the checkpoint of step {step:,} to {arguments.output}")


def data(arguments: Namespace) -> None:
    if arguments.export is not None:
        options = _named(arguments, "split", "limit", "overrides")
        count = dialogue_jax.export_requests(arguments.config, arguments.export, **options)
        _show(arguments, {"requests": count}, lambda _: f"Wrote {count:,} requests")
        return
    from dialogue_jax.reporting.survey import format_survey, survey

    is_whole = arguments.limit is None and arguments.split == "test"
    require(is_whole, "--split and --limit go with --export")
    require(arguments.show >= 0, "--show cannot be negative")
    config = dialogue_jax.get_config(arguments.config, arguments.overrides)
    _show(arguments, survey(config, arguments.show), format_survey)


def score(arguments: Namespace) -> None:
    from dialogue_jax.evaluation.tables import format_scores
    from dialogue_jax.metrics.replies import read_replies

    predictions = [row.reply for row in read_replies(arguments.predictions, arguments.encoding)]
    files = [read_replies(path, arguments.encoding) for path in arguments.references]
    for path, rows in zip(arguments.references, files, strict=True):
        counts = f"{len(predictions)} predictions but {len(rows)} references"
        require(len(rows) == len(predictions), f"there are {counts} in {path}")
    scoring = predictions, list(zip(*files, strict=True)), arguments.vectors, arguments.meteor
    if arguments.each:
        print(*map(json.dumps, dialogue_jax.score_each(*scoring)), sep="\n")
    else:
        _show(arguments, dialogue_jax.score(*scoring), format_scores)


def reproduce(arguments: Namespace) -> None:
    options = _named(arguments, "size", "corpora", "rows", "seeds", "split", "limit", *_SCORING)
    outcome = dialogue_jax.reproduce(arguments.paper, arguments.workdir, **options)
    made = f"Made {len(outcome['finished'])} runs. The report is {outcome['report']}"
    if outcome["report"] or arguments.json:
        _show(arguments, outcome, lambda _: made)
    require(
        not outcome["failed"], f"left out, for the reasons above: {', '.join(outcome['failed'])}"
    )


def report(arguments: Namespace) -> None:
    columns = arguments.columns and arguments.columns.replace(",", " ").split()
    options = _named(arguments, "folders", "output", "baseline", "examples")
    print(f"The report is {dialogue_jax.report(**options, columns=columns)}")


def judge_export(arguments: Namespace) -> None:
    from dialogue_jax.judging.export import export

    options = _named(arguments, "paper", "output", "samples", "raters", "split", "overrides")
    export(arguments.runs, **options)
    print(
        f"Give the raters {arguments.output / 'sheets'}, and keep {arguments.output / 'key.json'}"
    )


def judge_score(arguments: Namespace) -> None:
    from dialogue_jax.judging.score import format_judgement, score_sheets

    _show(arguments, score_sheets(arguments.key, arguments.sheets), format_judgement)


def _named(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _load(arguments: Namespace) -> "dialogue_jax.Responder":
    options = _named(arguments, "checkpoint", "overrides", "document", "encoding")
    return dialogue_jax.load(arguments.workdir, **options)


def _show(arguments: Namespace, result: dict[str, Any], as_text: Callable[[Any], str]) -> None:
    print(json.dumps(result, indent=2) if arguments.json else as_text(result))
