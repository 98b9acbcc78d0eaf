"""Other systems: requests for them to answer, and the scores of what they answered."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dialogue_jax.config import Changes, Config, settings_of
from dialogue_jax.evaluation.data import SeenCorpora, conversations_of, sample
from dialogue_jax.evaluation.saved import EXTERNAL, SavedEvaluation
from dialogue_jax.evaluation.scoring import Scoreboard, Task, require_scorable
from dialogue_jax.metrics.replies import JSON_SUFFIXES, json_lines, read_records
from dialogue_jax.metrics.scores import require_reply
from dialogue_jax.run.folder import RunFolder
from input_pipeline.errors import located, require
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.reading import roles
from input_pipeline.storage import paths
from input_pipeline.storage.cache import digest, local_copy
from input_pipeline.storage.files import NOT_TEXT
from input_pipeline.tokens.split import UNKNOWN_SPEAKER, Split

Record = Mapping[str, Any]


def export_requests(
    config: Config,
    output: str | Path,
    split: str = "test",
    limit: int | None = None,
    *,
    overrides: Changes | None = None,
) -> int:
    """Writes JSON Lines with the "id" and chat "messages" of each example. Gives their number."""
    require_scorable(split, limit)
    path = paths.locate(output)
    require(
        path.suffix.lower() in JSON_SUFFIXES, f"{output}: requests need a name ending in .jsonl"
    )
    data = PreparedCorpus(settings_of(config, overrides).data).split(split)
    rows = sample(data, limit)
    content = json_lines(_requests(data, rows))
    is_free = not path.exists() or path.read_bytes() == content
    require(is_free, f"{output} exists, with other content; export to another file")
    paths.make_folder(path.parent)
    paths.write_whole(path, content)
    return len(rows)


def evaluate_replies(
    config: Config,
    replies: str | Path,
    workdir: str | Path,
    split: str = "test",
    limit: int | None = None,
    *,
    encoding: str = "utf-8",
    vectors: str | Path | None = None,
    meteor: bool = True,
    overrides: Changes | None = None,
) -> dict[str, Any]:
    """Scores a file of another system's replies to a config's corpus, as `evaluate` would.

    The result is kept in `workdir`, which `report` takes like a run.
    """
    require_scorable(split, limit, vectors)
    folder, path = RunFolder(workdir), local_copy(str(replies))
    require(not folder.config.exists(), f"{folder.path} holds a run; use another --workdir")
    records = list(read_records(path, encoding))
    corpus = PreparedCorpus(settings_of(config, overrides).data)
    task = Task(corpus, split, sample(corpus.split(split), limit), vectors, meteor)
    answers = _lined_up(path, records, task)
    texts, cuts = [x["reply"] for x in answers], [x.get("cut") for x in answers]
    seen = SeenCorpora(corpus, [corpus]) if "train" in corpus.splits else SeenCorpora(None, None)
    saved = SavedEvaluation(folder.evaluations / f"{split}-{digest(texts, task.key)[:8]}")
    findings = {
        "model": folder.path.name,
        "split": split,
        "cut": 100 * cuts.count(True) / len(cuts)
        if all(isinstance(x, bool) for x in cuts)
        else None,
        "controls": {},
    } | dict.fromkeys(("reads_documents", "document_use", "published"))
    return saved.keep(Scoreboard(task, seen, texts, EXTERNAL), findings, must_save=True)


def _requests(split: Split, rows: np.ndarray) -> Iterator[dict[str, Any]]:
    """The chat messages before each example's reply, in which the replier is the assistant.

    Where the data names no speakers, two take turns.
    """
    turns = split.reply_turns[rows]
    firsts = split.conversations.offsets[conversations_of(split, turns)]
    for row, first, turn in zip(rows, firsts, turns, strict=True):
        earlier = np.arange(first, turn)
        is_own = split.speakers[earlier] == split.speakers[turn]
        if split.speakers[turn] == UNKNOWN_SPEAKER:
            is_own = (turn - earlier) % 2 == 0
        document = split.text(split.documents[turn])
        messages = [{"role": "system", "content": document}] if document else []
        messages += [
            {"role": roles.ASSISTANT if own else roles.USER, "content": split.text(text)}
            for own, text in zip(is_own, split.conversations.values[earlier], strict=True)
        ]
        yield {"id": f"{row}-{digest(messages)[:8]}", "messages": messages}


def _lined_up(path: Path, records: Sequence[tuple[int, Record]], task: Task) -> list[Record]:
    """The record for each of the task's rows: by its id if it has one, and else by its place."""
    split, wanted = task.corpus.split(task.split), f"the {task.split} split"
    has_ids = any("id" in record for _, record in records)
    is_sample = not has_ids and len(records) == len(task.rows)
    rows = task.rows if is_sample else np.arange(len(split.reply_turns))
    require(
        has_ids or len(records) == len(rows),
        f"{path} has {len(records):,} replies for {len(task.rows):,} examples of {wanted}",
    )
    row_of = {x["id"]: row for row, x in enumerate(_requests(split, rows))} if has_ids else {}
    asked, found = split.conversations.values[split.reply_turns - 1], {}
    for place, (line, record) in enumerate(records):
        with located(path, line):
            row = row_of.get(str(record.get("id"))) if has_ids else int(rows[place])
            require(row is not None, f'its "id" is not that of a request for {wanted}')
            require(row not in found, "this request has been answered already")
            require(
                has_ids or _follows(record, split.text(asked[row])),
                f"it follows another turn than the example that it stands for in {wanted}",
            )
            require_reply(record["reply"])
            require(not NOT_TEXT.search(record["reply"]), "the reply holds what is not text")
        found[row] = record
    missing = len(set(task.rows.tolist()) - found.keys())
    require(not missing, f"{path} has no reply for {missing:,} of {len(task.rows):,} examples")
    return [found[row] for row in task.rows.tolist()]


def _follows(record: Record, turn: str) -> bool:
    """Whether a record's "turns" or "messages" end with this turn, if it has any."""
    match record:
        case {"turns": [*_, str(last)]} | {"messages": [*_, {"content": str(last)}]}:
            return " ".join(last.lower().split()).endswith(" ".join(turn.lower().split()))
    return True
