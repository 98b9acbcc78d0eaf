"""The commands and their options."""

import dataclasses
import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from dialogue_jax.cli.parser import Parser, set_once
from dialogue_jax.settings import DecodeSettings
from input_pipeline.errors import require
from input_pipeline.reading.conversation import SPLITS

_CONFIG = "MODEL:CORPUS[,OPTION...], such as bctce:cmu_dog,tuned,copy, or your own .py file"
_PAPER = "the name of an installed paper, such as bctce or hat"
_WORKDIR = "the run folder, here or at gs://"
_DOCUMENT = "a file, or a folder of articles, for conversations that bring no document"
_NOT_FOUND = "the reply when no article bears on the question"
_LIMIT = "score only so many examples, from a seeded sample of conversations"
_SIZES = ("paper", "small", "tuned", "tiny")
_ANY_SETTING = "Any setting can be overridden, as in --config.train.epochs=2."
_MOVED_DATA = "If the corpus has moved, say where with --config.data.source=PATH."


def parse(argv: Sequence[str]) -> Namespace:
    """Parses a command line. The options that stand for settings join its `overrides`."""
    arguments = _parser().parse(argv)
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    for name in (name for name in given if name.startswith(("decode.", "data."))):
        set_once(arguments.overrides, name, str(given[name]), name)
    command = arguments.command.replace("_", " ")
    has_config = command not in ("score", "judge score", "report", "export")
    require(has_config or not arguments.overrides, f"{command} takes no --config")
    by_hand = [name in given for name in ("coordinator", "processes", "process_id")]
    require(
        all(by_hand) or not any(by_hand),
        "give --coordinator, --processes and --process-id together",
    )
    if all(by_hand):
        address = re.fullmatch(r".+:\d+", arguments.coordinator)
        require(address, f"--coordinator must be HOST:PORT, not {arguments.coordinator!r}")
    arguments.distributed = given.get("distributed") or all(by_hand)
    return arguments


def _parser() -> Parser:
    about = "Train, evaluate and talk to dialogue models."
    parser = Parser({"--help"}, prog="dialogue-jax", description=about)

    train = parser.command("train", "Train a model. Run it again to resume.", _ANY_SETTING)
    train.option("--config", f"{_CONFIG}; leave it out to resume a run as it was set up")
    train.option("--workdir", _WORKDIR, required=True)
    _processes(train)

    evaluate = parser.command("evaluate", "Score a run or system, and give a verdict.", _MOVED_DATA)
    _trained_run(evaluate)
    evaluate.option("--split", "which to score", choices=SPLITS, default="test")
    evaluate.option("--limit", _LIMIT, type=int)
    evaluate.option("--full", "show every metric, on each subset", action="store_true")
    evaluate.option(
        "--replies", "score another system's, and keep them in --workdir", metavar="FILE"
    )
    evaluate.option("--config", "with --replies: one that names the corpus, such as bctce:custom")
    evaluate.option("--encoding", "of the replies", default="utf-8")
    evaluate.option("--controls", "spoil each input, to see if it is used", action="store_true")
    _scoring(evaluate)
    _decoding(evaluate)
    _processes(evaluate)

    generate = parser.command("generate", 'Reply to conversations, as JSON Lines with "reply".')
    _trained_run(generate)
    generate.option("--input", "conversations in any format; - is stdin", required=True)
    _library(generate)
    generate.option("--encoding", "of the input and the document", default="utf-8")
    generate.option("--columns", "unusual headers, as conversation=Ticket,text=Note", default="")
    _decoding(generate)
    _processes(generate)

    chat = parser.command("chat", "Talk to a run. Its /help lists what else it can do.")
    _trained_run(chat)
    _library(chat)
    chat.option("--encoding", "of the document", default="utf-8")
    _decoding(chat)

    serve = parser.command("serve", "Serve a run to OpenAI clients, with a chat page.")
    _trained_run(serve)
    _library(serve)
    serve.option("--encoding", "of the document", default="utf-8")
    serve.option("--host", "any but loopback needs an API key", default="127.0.0.1")
    serve.option("--port", "0 for any free one", type=int, default=8000)
    serve.option("--api-key", "safer in the variable DIALOGUE_JAX_API_KEY, which ps does not show")
    _decoding(serve)

    copy = parser.command("export", "Copy from a run only what is needed to reply.")
    _trained_run(copy)
    copy.option("--output", "a new folder, here or at gs://", required=True)

    data = parser.command("data", "Prepare a corpus, and show what a model will see.", _ANY_SETTING)
    data.option("--config", _CONFIG, required=True)
    data.option("--show", "how many sample examples", type=int, default=2)
    data.option("--export", "only write a request for each example, as .jsonl", metavar="FILE")
    data.option("--split", "which to export", choices=SPLITS, default="test")
    data.option("--limit", "export only the examples that evaluate's --limit takes", type=int)
    data.option("--json", "print JSON", action="store_true")

    score = parser.command("score", "Score any system's replies.")
    score.option("--predictions", "a reply a line, as text or .jsonl", type=Path, required=True)
    several = {"action": "append", "type": Path, "required": True}
    score.option("--references", "likewise, in the same order; repeat it for several", **several)
    score.option("--each", "print JSON Lines, with a row for each reply", action="store_true")
    score.option("--encoding", "of all the files", default="utf-8")
    _scoring(score)

    paper = parser.command(
        "reproduce", "Train and score each row of a paper's tables.", _ANY_SETTING
    )
    paper.option("paper", _PAPER)
    paper.option("--workdir", "a folder for the runs and the report", required=True)
    paper.option("--size", "of the models", choices=_SIZES, default="paper")
    paper.option("--corpora", "in place of the paper's; CORPUS=PATH for a local copy", nargs="+")
    paper.option("--rows", "only these, such as hred hat,no_topic", nargs="+")
    paper.option("--seeds", "train each row once for each", type=int, nargs="+")
    paper.option("--split", "which to score", choices=SPLITS, default="test")
    paper.option("--limit", _LIMIT, type=int)
    _scoring(paper)
    _decoding(paper)

    report = parser.command("report", "Set evaluated runs side by side, in tables and on a page.")
    report.option("folders", "run folders, or folders that hold them", nargs="+")
    report.option("--output", "a folder for the files", default="report")
    report.option("--columns", "the metrics of the tables, in order, as bleu4,f1,support")
    report.option("--baseline", "the row, folder or floor that the others are set against")
    report.option("--examples", "how many the page shows the replies to", type=int, default=100)

    judge = parser.command("judge", "Human evaluation: export sheets, or score them.")
    export = judge.command("judge_export", "Write blinded sheets, and their key.", _MOVED_DATA)
    export.option("runs", "folders of runs or other systems, on the same corpus", nargs="+")
    export.option("--paper", f"whose questions to ask: {_PAPER}", required=True)
    export.option("--output", "a folder for key.json and sheets/", type=Path, required=True)
    export.option("--samples", "how many examples", type=int, default=100)
    export.option("--raters", "how many sheets", type=int, default=3)
    export.option("--split", "which to draw from", choices=SPLITS, default="test")
    _decoding(export)

    tally = judge.command("judge_score", "Read filled sheets, and print the paper's table.")
    tally.option("sheets", "a CSV or TSV file from each rater", type=Path, nargs="+")
    tally.option("--key", "key.json from the export", type=Path, required=True)
    tally.option("--json", "print JSON", action="store_true")
    return parser


def _trained_run(command: Parser) -> None:
    command.option("--workdir", _WORKDIR, required=True)
    command.option("--checkpoint", "which to use", choices=("best", "latest"), default="best")


def _library(command: Parser) -> None:
    command.option("--document", _DOCUMENT, metavar="FILE|FOLDER")
    command.option("--not-found", _NOT_FOUND, dest="data.not_found", metavar="TEXT")


def _processes(command: Parser) -> None:
    command.option("--distributed", "join the job's other processes", action="store_true")
    command.option("--coordinator", "join them at process 0's address", metavar="HOST:PORT")
    command.option("--processes", "how many there are", type=int, metavar="N")
    command.option("--process-id", "which of them this is, from 0", type=int, metavar="N")


def _scoring(command: Parser) -> None:
    command.option("--vectors", "a word2vec or GloVe file, for the embedding metrics", type=Path)
    command.option(
        "--no-meteor", "leave out METEOR: it is slow", dest="meteor", action="store_false"
    )
    command.option("--json", "print JSON", action="store_true")


def _decoding(command: Parser) -> None:
    for entry in dataclasses.fields(DecodeSettings):
        flag, path = "--" + entry.name.replace("_", "-"), f"decode.{entry.name}"
        command.option(flag, entry.metadata["help"], type=entry.type, dest=path, metavar="N")
