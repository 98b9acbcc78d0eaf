"""The files of a run but for its checkpoints: config, tokenizer and topics."""

import contextlib
import dataclasses
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dialogue_jax import registry
from dialogue_jax.config import flatten
from dialogue_jax.run.checkpoints import saved_steps
from dialogue_jax.run.lock import locked
from dialogue_jax.settings import Settings
from input_pipeline import storage
from input_pipeline.encoder import Encoder
from input_pipeline.errors import InputError, require
from input_pipeline.tokenizer import Tokenizer
from input_pipeline.topics import Topics

FORMAT_VERSION = 1
# What may change when a run is resumed. Sources are compared by content instead of by path.
_HARMLESS = (
    "train.steps",
    "train.epochs",
    "train.minutes",
    "train.log_every",
    "train.checkpoint_every",
    "train.parallel",
    "data.source",
    "data.dir",
    "topics.source",
    "decode.",
    "precision",
)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = storage.locate(path)
        self.config, self.checkpoints = self.path / "config.json", self.path / "checkpoints"
        self.log, self.tensorboard = self.path / "metrics.jsonl", self.path / "tensorboard"
        self.evaluations = self.path / "evaluations"
        self._tokenizer, self._topics = self.path / "tokenizer.model", self.path / "topics.npz"

    def settings(self) -> Settings:
        return Settings.of(self._read()["config"])

    def data_key(self) -> str:
        """The fingerprint of the corpus that the run was trained on."""
        return self._read()["data"]

    def has_checkpoints(self) -> bool:
        """Whole ones, and so something to lose."""
        return bool(saved_steps(self.checkpoints))

    def log_rows(self) -> list[dict[str, float]]:
        """Without any line that a crash has spoilt."""
        rows = []
        for line in self.log.read_bytes().splitlines() if self.log.exists() else []:
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    def encoder(self, settings: Settings) -> Encoder:
        has_topics = self._read()["topics"] is not None
        try:
            topics = Topics.open(io.BytesIO(self._topics.read_bytes())) if has_topics else None
            return Encoder(settings.data, Tokenizer(self._tokenizer.read_bytes()), topics)
        except Exception as error:  # each library has its own for a damaged file
            raise InputError(
                f"{self.path}: cannot read the tokenizer or topics: {error}"
            ) from error

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """For one training process, which will overwrite nothing that is not this run's."""
        if self.config.exists():
            self._read()
        else:
            for path in (
                self.checkpoints,
                self.log,
                self.tensorboard,
                self._tokenizer,
                self._topics,
            ):
                require(not path.exists(), f"{self.path} holds {path.name} but no run; use another")
        storage.make_folder(self.path)
        with locked(self.path):
            yield

    def write(self, settings: Settings, data_key: str, encoder: Encoder) -> None:
        config = dataclasses.asdict(settings)
        for section, key in (("data", "source"), ("data", "dir"), ("topics", "source")):
            if config[section][key]:  # so that the run can be evaluated from anywhere
                config[section][key] = str(storage.locate(config[section][key]))
        topics = encoder.topics
        record = {
            "format_version": FORMAT_VERSION,
            "data": data_key,
            "topics": topics and topics.key,
        }
        text = json.dumps(record | {"config": config}, indent=2) + "\n"
        storage.write_whole(self.config, text.encode())
        storage.write_whole(self._tokenizer, encoder.tokenizer.model)
        if topics:
            topics.save(arrays := io.BytesIO())
            storage.write_whole(self._topics, arrays.getvalue())

    def require_same_settings(self, settings: Settings) -> None:
        changes = differences(fixed_settings(self.settings()), fixed_settings(settings))
        self.require_same(not changes, changes)

    def require_same(self, condition: bool, difference: str) -> None:
        require(condition, f"{self.path} holds another run ({difference}); use a new --workdir")

    def _read(self) -> dict:
        require(
            self.config.exists(), f"{self.path} holds no run; make one with `dialogue-jax train`"
        )
        try:
            record = json.loads(self.config.read_bytes())
            version = int(record["format_version"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.config} is not the config of a dialogue-jax run") from None
        require(version <= FORMAT_VERSION, f"{self.path} was written by a newer dialogue-jax")
        return record


def fixed_settings(settings: Settings) -> dict[str, Any]:
    """Those that cannot change in the course of a run, by path."""
    flat = flatten(dataclasses.asdict(settings) | {"model": registry.with_defaults(settings.model)})
    return {path: value for path, value in flat.items() if not path.startswith(_HARMLESS)}


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    return "; ".join(
        f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    )
