"""How well articles and passages are found and questions declined, and what a library costs."""

import argparse
import gzip
import io
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean, median, quantiles
from typing import NamedTuple

import dialogue_jax
from dialogue_jax.replying.claims import unsupported
from input_pipeline.library.library import open_library
from input_pipeline.passages.bm25 import Bm25, words_of
from input_pipeline.passages.request import Request
from input_pipeline.reading.conversation import Conversation

GREETINGS = (
    "Hi", "Hello!", "hey there", "Good morning", "Good afternoon, how are you?",
    "Hi, how's it going?", "Hello, can you help me?", "Hi, I have a question", "Thanks!",
    "Thank you very much, goodbye",
)  # fmt: skip
_OPENING = """import sys, time
from input_pipeline.library.library import open_library
wall, cpu = time.perf_counter(), time.process_time()
open_library(sys.argv[1], cache=sys.argv[2])
print(f"{time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s of CPU)", end="")"""


class Case(NamedTuple):
    """The turns before one of an agent's, with the agent's reply and the article that it used."""

    turns: list[str]
    reply: str
    article: str
    evidence: str  # the span of it that the agent relied on


def cases_of(support: Path, split: str) -> Iterator[Case]:
    for line in (support / "conversations" / f"{split}.jsonl").read_text().splitlines():
        record = json.loads(line)
        said = [message for message in record["messages"] if message["role"] != "system"]
        texts = [message["content"] for message in said]
        for n, message in enumerate(said):
            if n and message["role"] == "assistant":
                yield Case(texts[:n], texts[n], record["article"], message["evidence"])


def dialogues(archive: Path, split: str) -> list[list[str]]:
    name = "validation" if split == "valid" else split
    inner = zipfile.ZipFile(archive).read(f"ijcnlp_dailydialog/{name}.zip")
    text = zipfile.ZipFile(io.BytesIO(inner)).read(f"{name}/dialogues_{name}.txt").decode()
    return [[turn.strip() for turn in line.split("__eou__")[:-1]] for line in text.splitlines()]


def quality(support: Path, dailydialog: Path, split: str) -> None:
    """Prints how often the right article is cited, and how often each kind of turn is declined."""
    library, cases = open_library(support / "articles"), list(cases_of(support, split))
    generator, begun = random.Random(0), [case for case in cases if len(case.turns) > 1]

    def mid_conversation(question: str, article: str = "") -> list[str]:
        """The question in place of the last turn of a conversation about another article."""
        return [*generator.choice([x for x in begun if x.article != article]).turns[:-1], question]

    firsts = [case for case in cases if len(case.turns) == 1]
    changes = [x._replace(turns=mid_conversation(x.turns[0], x.article)) for x in firsts]
    for name, group in {"all turns": cases, "first turns": firsts, "new subjects": changes}.items():
        found = library.ground(Conversation.of(case.turns) for case in group)
        right = [x.document_name == case.article for x, case in zip(found, group, strict=True)]
        _print_share("Right article", name, right)
        _print_share("  plain BM25", name, _right_by_bm25(support / "articles", group))

    talks = dialogues(dailydialog, split)
    openers = [talk[0] for talk in talks if talk[0].endswith("?")]
    requests = {
        "the corpus's turns": [case.turns for case in cases],
        "greetings and thanks": [[greeting] for greeting in GREETINGS],
        "DailyDialog's questions": [[x] for talk in talks for x in talk if x.endswith("?")],
        "its opening questions": [[question] for question in openers],
        "the same, in a support conversation": list(map(mid_conversation, openers)),
    }
    for name, turns in requests.items():
        found = library.ground(map(Conversation.of, turns))
        _print_share("Declined", name, [each.is_off_topic for each in found])


def evidence(support: Path, run: Path, split: str) -> None:
    """Prints how often a run reads nine in ten of the evidence's words, given the right article."""
    responder, cases = dialogue_jax.load(run), list(cases_of(support, split))
    requests = responder.prepare(
        Conversation.of(case.turns, (support / "articles" / case.article).read_text())
        for case in cases
    )

    def is_read(case: Case, request: Request) -> bool:
        passages = request.passages(responder.preprocessor.tokenizer)
        needed, read = set(words_of(case.evidence)), words_of(" ".join(x.text for x in passages))
        return len(needed.difference(read)) <= 0.1 * len(needed)

    _print_share("Evidence read", "all turns", list(map(is_read, cases, requests)))


def flags(labelled: Path) -> None:
    """Prints how often a reply has an unsupported name or number, by the label that people gave."""
    rows = list(map(json.loads, gzip.decompress(labelled.read_bytes()).splitlines()))
    for name, label in (("supported replies", True), ("the others", False)):
        group = [row for row in rows if row["supported"] == label]
        found = [unsupported(row["reply"], [row["document"], *row["turns"]]) for row in group]
        _print_share("Flagged", name, list(map(bool, found)))


def cost(support: Path, count: int, megabytes: int) -> None:
    """Times a library of the corpus's sentences, with 20 words in each article that are its own."""
    texts = (path.read_text() for path in sorted((support / "articles").iterdir()))
    sentences, generator = [x for text in texts for x in text.split(". ")], random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "articles")).mkdir()
        for n in range(count):
            rare = " ".join(generator.randbytes(4).hex() for _ in range(20))
            text = ". ".join([rare, *generator.choices(sentences, k=megabytes * 20_000 // count)])
            (folder / f"{n}.txt").write_bytes(text[: megabytes * 10**6 // count].encode())
        for name in ("Indexing", "Opening again"):
            command = [sys.executable, "-c", _OPENING, str(folder), scratch]
            print(f"{name}: {subprocess.check_output(command, text=True)}")
        print(f"Peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6:.2f} GB")
        library, times = open_library(folder, cache=scratch), []
        for case in cases_of(support, "valid"):
            start = time.perf_counter(), time.thread_time()
            library.ground([Conversation.of(case.turns)])
            times.append((time.perf_counter() - start[0], time.thread_time() - start[1]))
        for name, each in zip(("", " of CPU"), zip(*times, strict=True), strict=True):
            usual, slow = 1000 * median(each), 1000 * quantiles(each, n=100)[-1]
            print(f"A search: median {usual:.1f} ms{name}, 99th percentile {slow:.1f} ms")


def _right_by_bm25(folder: Path, cases: Sequence[Case]) -> list[bool]:
    files = sorted(folder.iterdir())
    index = Bm25(words_of(file.read_text()) for file in files)
    best = (index.scores(Counter(words_of(" ".join(case.turns)))).argmax() for case in cases)
    return [files[n].name == case.article for n, case in zip(best, cases, strict=True)]


def _print_share(outcome: str, group: str, results: Sequence[bool]) -> None:
    print(f"{outcome:<14}{mean(results):6.1%} of {len(results):5,}  {group}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("quality", "requests", "evidence", "flags", "cost"))
    parser.add_argument("--support", type=Path, default="support", help="the unpacked corpus")
    parser.add_argument("--run", type=Path, default="runs/support")
    parser.add_argument("--dailydialog", type=Path, default="ijcnlp_dailydialog.zip")
    parser.add_argument("--labelled", type=Path, default="faithfulness.jsonl.gz")
    parser.add_argument("--split", choices=("train", "valid", "test"), default="valid")
    parser.add_argument("--articles", type=int, default=10_000)
    parser.add_argument("--megabytes", type=int, default=50)
    args = parser.parse_args()
    match args.measure:
        case "quality":
            quality(args.support, args.dailydialog, args.split)
        case "requests":  # both the input of `generate` and the references of `score`
            for case in cases_of(args.support, args.split):
                print(json.dumps({"turns": case.turns, "reply": case.reply}))
        case "evidence":
            evidence(args.support, args.run, args.split)
        case "flags":
            flags(args.labelled)
        case "cost":
            cost(args.support, args.articles, args.megabytes)


if __name__ == "__main__":
    main()
