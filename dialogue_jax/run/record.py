"""A run's `config.json`, in this format and in earlier ones."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from dialogue_jax import registry
from dialogue_jax.settings import Settings
from input_pipeline.errors import InputError, require
from input_pipeline.settings import DataSettings
from input_pipeline.storage import paths

FORMAT_VERSION = 2
# For each setting that an older run may lack, the value that gives the behaviour it had.
# A model's settings are not here: one that is missing takes the default of the model's class.
OLD_BEHAVIOUR: dict[str, Any] = {
    "data.lower": False,
    "data.speaker": "all",
    "data.reader_version": 1,
    "data.library": "",
    "data.not_found": DataSettings.not_found,  # without a library it has no effect
    "data.long_turns": "start",
    "data.form": "plain",
    "train.optimizer": "adam",
    "train.decoupled_decay": 0.0,
    "train.average": 0.0,
    "train.parallel": "jit",
    "train.stop_after": 0,
    "train.validations_per_epoch": 1,
    "train.frozen": "",
    "decode.candidates": 1,
    "decode.recall": 0.9,
    "init_from": "",
}
# The settings that say where data lies.
LOCATIONS = ("data.source", "data.library", "data.dir", "topics.source")


class TrainingData(NamedTuple):
    """A corpus that weights were trained on: its fingerprint, and how it was read."""

    key: str
    settings: DataSettings


@dataclasses.dataclass(frozen=True)
class Record:
    """How a run was set up, and on what data."""

    settings: Settings
    data_key: str
    topics_key: str | None
    inherited: list[TrainingData] | None  # of the runs that it started from, or None if unknown
    is_exported: bool = False

    @classmethod
    def read(cls, file: paths.Location) -> Self:
        try:
            saved = json.loads(file.read_bytes())
            is_known = int(saved["format_version"]) <= FORMAT_VERSION
            require(is_known, f"{file.parent} was written by a newer dialogue-jax")
            settings = _migrated(saved["config"])
            # Format 1 did not record the data of the run that this one started from.
            entries = saved.get("inherited", None if settings.init_from else [])
            inherited = entries and [
                TrainingData(x["key"], _migrated(saved["config"] | {"data": x["data"]}).data)
                for x in entries
            ]
            is_exported = saved.get("exported", False)
            return cls(settings, saved["data"], saved["topics"], inherited, is_exported)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{file} is not the config of a dialogue-jax run") from None

    def write(self, file: paths.Location) -> None:
        """Stores every setting, so that no later change to a default can reach the run."""
        config = dataclasses.asdict(self.settings)
        entries = [{"key": key, "data": vars(data)} for key, data in self.inherited or ()]
        saved = {
            "format_version": FORMAT_VERSION,
            "exported": self.is_exported,
            "data": self.data_key,
            "topics": self.topics_key,
            "config": config | {"model": registry.with_defaults(self.settings.model)},
            "inherited": None if self.inherited is None else entries,
        }
        paths.write_whole(file, (json.dumps(saved, indent=2) + "\n").encode())


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """The settings, with other values at some dotted paths."""
    config = dataclasses.asdict(settings)
    for path, value in values.items():
        section, name = _holder(config, path)
        section[name] = value
    return Settings.of(config)


def _migrated(config: dict[str, Any]) -> Settings:
    for path, value in OLD_BEHAVIOUR.items():
        section, name = _holder(config, path)
        section.setdefault(name, value)
    config["data"].setdefault("reply_tokens", config["data"]["turn_tokens"])
    return Settings.of(config | {"model": registry.with_defaults(config["model"])})


def _holder(config: dict[str, Any], path: str) -> tuple[dict[str, Any], str]:
    """The section that holds a setting, and its name there."""
    section, _, name = path.rpartition(".")
    return config.setdefault(section, {}) if section else config, name
