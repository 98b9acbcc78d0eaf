"""The files of a run but for its checkpoints: config, tokenizer, topics and ranker."""

import contextlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dialogue_jax.config import flat_settings
from dialogue_jax.run.checkpoints import saved_steps
from dialogue_jax.run.lock import locked
from dialogue_jax.run.record import Record, TrainingData
from dialogue_jax.settings import Settings
from input_pipeline.errors import InputError, require
from input_pipeline.passages.ranker import Ranker
from input_pipeline.preparation.preprocessor import Preprocessor
from input_pipeline.storage import paths
from input_pipeline.tokens.tokenizer import Tokenizer
from input_pipeline.tokens.topics import Topics

# What may change when a run is resumed. Sources are compared by content instead of by path.
_HARMLESS = (
    "train.steps",
    "train.epochs",
    "train.minutes",
    "train.stop_after",
    "train.validations_per_epoch",
    "train.log_every",
    "train.checkpoint_every",
    "train.parallel",
    "data.source",
    "data.library",
    "data.not_found",
    "data.dir",
    "topics.source",
    "decode.",
    "precision",
)


class RunFolder:
    """The folder of one run, on this machine or in a bucket."""

    def __init__(self, path: str | Path) -> None:
        self.path = paths.locate(path)
        self.config, self.checkpoints = self.path / "config.json", self.path / "checkpoints"
        self.log, self.tensorboard = self.path / "metrics.jsonl", self.path / "tensorboard"
        self.evaluations = self.path / "evaluations"
        self._tokenizer, self._topics = self.path / "tokenizer.model", self.path / "topics.npz"
        self._ranker = self.path / "ranker.safetensors"

    def record(self) -> Record:
        if not self.config.exists():
            lost = f"{self.path} holds checkpoints but no run, since its config.json is missing"
            require(not self.has_checkpoints(), f"{lost}; put it back, or use another --workdir")
            raise InputError(f"{self.path} holds no run; make one with `dialogue-jax train`")
        return Record.read(self.config)

    def settings(self) -> Settings:
        return self.record().settings

    def training_data(self) -> list[TrainingData] | None:
        """Every corpus that the weights were trained on, or None if that is no longer known."""
        record, inherited = self.record(), self.inherited()
        own = TrainingData(record.data_key, record.settings.data)
        return None if inherited is None else [own, *inherited]

    def inherited(self) -> list[TrainingData] | None:
        """The training data of the runs that this one started from, or None if it is not known."""
        record, found, visited = self.record(), [], {self.path}
        while record.inherited is None:  # format 1 has only the path of the run before it
            parent = RunFolder(record.settings.init_from or self.path)
            if parent.path in visited or not parent.config.exists():
                return None
            record = parent.record()
            found.append(TrainingData(record.data_key, record.settings.data))
            visited.add(parent.path)
        return found + record.inherited

    def has_checkpoints(self) -> bool:
        """Whether the run has a whole checkpoint, and so something to lose."""
        return bool(saved_steps(self.checkpoints))

    def log_rows(self) -> list[dict[str, float]]:
        """The rows of `metrics.jsonl`, without any line that a crash has spoilt."""
        rows = []
        for line in self.log.read_bytes().splitlines() if self.log.exists() else []:
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    def preprocessor(self, settings: Settings) -> Preprocessor:
        has_topics = self.record().topics_key is not None
        try:
            topics = Topics.open(io.BytesIO(self._topics.read_bytes())) if has_topics else None
            ranker = Ranker.from_bytes(self._ranker.read_bytes()) if self._ranker.exists() else None
            return Preprocessor(
                settings.data, Tokenizer(self._tokenizer.read_bytes()), topics, ranker
            )
        except Exception as error:  # each library has its own for a damaged file
            raise InputError(
                f"{self.path}: cannot read the tokenizer, topics or ranker: {error}"
            ) from error

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Holds the folder for one process, which will overwrite nothing that is not a run's."""
        if self.config.exists():
            self.record()
        else:
            for path in (
                self.checkpoints,
                self.log,
                self.tensorboard,
                self.evaluations,
                self._tokenizer,
                self._topics,
                self._ranker,
            ):
                require(not path.exists(), f"{self.path} holds {path.name} but no run; use another")
        paths.make_folder(self.path)
        with locked(self.path):
            yield

    def write_preprocessor(self, preprocessor: Preprocessor) -> None:
        paths.write_whole(self._tokenizer, preprocessor.tokenizer.model)
        if preprocessor.ranker:
            paths.write_whole(self._ranker, preprocessor.ranker.to_bytes())
        if preprocessor.topics:
            preprocessor.topics.save(arrays := io.BytesIO())
            paths.write_whole(self._topics, arrays.getvalue())


def fixed_settings(settings: Settings) -> dict[str, Any]:
    """The settings that cannot change in the course of a run, by path."""
    flat = flat_settings(settings)
    return {path: value for path, value in flat.items() if not path.startswith(_HARMLESS)}


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """A phrase that tells how each changed setting differs, or "" if none does."""
    return "; ".join(
        f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    )
