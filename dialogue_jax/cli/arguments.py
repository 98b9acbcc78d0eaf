"""The commands and their options."""

import argparse
import dataclasses
import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from dialogue_jax.judging.rubrics import RUBRICS
from dialogue_jax.settings import DecodeSettings
from input_pipeline.conversation import SPLITS
from input_pipeline.errors import InputError, require

_OVERRIDE = "--config."
_CONFIG = "MODEL:CORPUS[,OPTION...], such as bctce:cmu_dog,small,copy, or your own .py file"
_ANY_SETTING = "Any setting can be overridden, as in --config.train.epochs=2."
_MOVED_DATA = "If the corpus has moved, say where with --config.data.source=PATH."


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """With `overrides`: the `--config.PATH=VALUE` and decoding options, by path."""
    overrides, rest, words = {}, [], iter(argv)
    for word in words:
        if not word.startswith(_OVERRIDE):
            rest.append(word)
            continue
        path, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        overrides[path] = value if equals else next(words, "--")
        require(
            equals or not overrides[path].startswith("--"), f"{word} needs a value: {word}=VALUE"
        )

    parser, flags = _parser()
    for flag in (word.partition("=")[0] for word in rest if word.startswith("--")):
        close = difflib.get_close_matches(flag, flags, n=1)
        require(
            flag in flags, f"unknown option {flag}" + "".join(f"; did you mean {c}?" for c in close)
        )
    arguments = parser.parse_args(rest)
    require(not overrides or not arguments.command.endswith("score"), "score takes no --config")
    decoding = {
        k: v for k, v in vars(arguments).items() if k.startswith("decode.") and v is not None
    }
    arguments.overrides = overrides | decoding
    return arguments


def _parser() -> tuple[_Parser, set[str]]:
    parser, flags = (
        _Parser(prog="dialogue-jax", description="Train, evaluate and talk to dialogue models."),
        {"--help"},
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, meaning: str, epilog: str = "", under: Any = commands) -> Any:
        sub = under.add_parser(
            name.split("_")[-1], help=meaning, description=meaning, epilog=epilog
        )
        sub.set_defaults(command=name)

        def option(flag: str, meaning: str, *aliases: str, **options: Any) -> None:
            flags.update((flag, *aliases))
            default = " (default: %(default)s)" if options.get("default") else ""
            sub.add_argument(flag, *aliases, help=meaning + default, **options)

        return option

    def decoding(option: Any) -> None:
        for entry in dataclasses.fields(DecodeSettings):
            names = dict.fromkeys([f"--{entry.name.replace('_', '-')}", f"--{entry.name}"])
            flag, *aliases = names
            option(
                flag,
                entry.metadata["help"],
                *aliases,
                type=entry.type,
                dest=f"decode.{entry.name}",
                metavar="N",
            )

    def trained_run(option: Any) -> None:
        option("--workdir", "the run folder", type=Path, required=True)
        option("--checkpoint", "which to use", choices=("best", "latest"), default="best")

    def scoring(option: Any) -> None:
        option("--vectors", "a word2vec or GloVe file, for the embedding metrics", type=Path)
        option(
            "--no-meteor", "leave METEOR out, which is slow", dest="meteor", action="store_false"
        )
        option("--json", "print JSON", action="store_true")

    option = command(
        "train", "Prepare the data if need be, and train. Run again to resume.", _ANY_SETTING
    )
    option("--config", _CONFIG, required=True)
    option("--workdir", "the run folder", type=Path, required=True)

    option = command("evaluate", "Score a run, beside the floors and the paper.", _MOVED_DATA)
    trained_run(option)
    option("--split", "which to score", choices=SPLITS, default="test")
    option("--limit", "score only the first so many examples", type=int)
    option("--controls", "also spoil each input in turn, to see if it is used", action="store_true")
    scoring(option)
    decoding(option)

    option = command(
        "generate", 'Reply to each conversation in a file, as JSON Lines with "reply".'
    )
    trained_run(option)
    option(
        "--input",
        "conversations, in any format of the custom corpus; - is stdin",
        type=Path,
        required=True,
    )
    option("--encoding", "of the input", default="utf-8")
    option("--columns", "unusual headers of a table, as conversation=Ticket,text=Note", default="")
    decoding(option)

    option = command("chat", "Talk to a run. End with Ctrl-D.")
    trained_run(option)
    option("--document", "a text file to talk about", type=Path)
    option("--encoding", "of the document", default="utf-8")
    decoding(option)

    option = command("data", "Prepare a corpus, and show what the model will see.", _ANY_SETTING)
    option("--config", _CONFIG, required=True)
    option("--show", "how many sample examples", type=int, default=2)
    option("--json", "print JSON", action="store_true")

    option = command("score", "Score any system's replies.")
    option("--predictions", 'a reply a line, or .jsonl with "reply"', type=Path, required=True)
    option("--references", "likewise, in the same order", type=Path, required=True)
    option("--encoding", "of both files", default="utf-8")
    scoring(option)

    judge = commands.add_parser("judge", help="Human evaluation: export sheets, or score them.")
    actions = judge.add_subparsers(metavar="ACTION", required=True)
    option = command("judge_export", "Write blinded sheets, and their key.", _MOVED_DATA, actions)
    option("runs", "run folders, on the same corpus", type=Path, nargs="+")
    option("--paper", "whose questions to ask", choices=RUBRICS, required=True)
    option("--output", "a folder for key.json and sheets/", type=Path, required=True)
    option("--samples", "how many examples", type=int, default=100)
    option("--raters", "how many sheets", type=int, default=3)
    option("--split", "which to draw from", choices=SPLITS, default="test")
    decoding(option)

    option = command("judge_score", "Read filled sheets, and print the paper's table.", "", actions)
    option("sheets", "a CSV or TSV file from each rater", type=Path, nargs="+")
    option("--key", "key.json from the export", type=Path, required=True)
    option("--json", "print JSON", action="store_true")
    return parser, flags
