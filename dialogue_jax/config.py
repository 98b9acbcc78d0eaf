"""Configs: presets by name, the user's own files, and overrides."""

import ast
import dataclasses
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from dialogue_jax import registry
from dialogue_jax.settings import Settings, with_one_method
from input_pipeline.errors import InputError, require, require_known
from input_pipeline.settings import CORPUS_DEFAULTS, DataSettings

Changes = Mapping[str, Any]  # by dotted path, as "train.epochs"
type Config = str | Path | ConfigDict
# Limits follow the data, and training ends when it has stopped helping.
CUSTOM_DEFAULTS = {
    "data.turn_tokens": 0,
    "decode.max_length": 0,
    "train.stop_after": 3,
    "train.validations_per_epoch": 2,
}


def get_config(name: str | Path, overrides: Changes | None = None) -> ConfigDict:
    """Builds the config named `MODEL:CORPUS[,OPTION...]`, or that of a Python file.

    The file must define `get_config`.
    """
    path, suffix, argument = str(name).partition(".py:")
    if suffix or path.endswith(".py"):
        config = _from_file(Path(path + suffix[:-1]), argument)
    else:
        model, _, argument = path.partition(":")
        require(argument, f"the config {path!r} is neither MODEL:CORPUS[,OPTION...] nor a .py file")
        config = registry.find(registry.PRESETS, model)(argument)
    return override(config, overrides or {})


def preset(model: str, argument: str, base: Changes, options: Mapping[str, Changes]) -> ConfigDict:
    """A model's defaults, changed by `base` and then by each option in `CORPUS[,OPTION...]`."""
    corpus, *chosen = (word.strip() for word in argument.split(","))
    section = {"name": model} | registry.model_defaults(model)
    config = ConfigDict(dataclasses.asdict(Settings(section))).lock()
    # A speaker's own document, such as a persona, is too telling to leave unread.
    is_private = DataSettings(corpus).private_documents
    pinned = is_private and not registry.build_model(section, 1).reads_documents
    override(config, {"data.corpus": corpus, "data.document_as_turn": pinned, **base})
    if "pretrained" in chosen and "pretrained" not in options:
        able = (
            n for n in registry.names(registry.MODELS) if "pretrained" in registry.model_defaults(n)
        )
        raise InputError(f"{model} cannot start from a pretrained model; {' and '.join(able)} can")
    for option in chosen:
        require_known("option", option, options)
        override(config, options[option])
    if corpus == "custom":
        stop_after = config.train.stop_after or CUSTOM_DEFAULTS["train.stop_after"]
        override(config, CUSTOM_DEFAULTS | {"train.stop_after": stop_after})
    return override(config, CORPUS_DEFAULTS.get(corpus, {}))


def override(config: ConfigDict, changes: Changes) -> ConfigDict:
    """Changes a config in place. A value given as text is read as its field's type."""
    current = flatten(config.to_dict())
    for path, value in changes.items():
        require_known("setting", path, current)
        kind = type(current[path])
        try:
            if isinstance(value, str) and kind is not str:
                value = ast.literal_eval(value.capitalize() if kind is bool else value)
            config.update_from_flattened_dict(
                {path: str(value) if isinstance(value, Path) else value}
            )
        except (ValueError, SyntaxError, TypeError):
            raise InputError(f"{path} must be {kind.__name__}, not {changes[path]!r}") from None
    asked = {name: value for name, value in config.decode.items() if f"decode.{name}" in changes}
    config.decode.update(with_one_method(asked))
    return config


def flatten(sections: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of nested sections, by dotted path."""
    flat: dict[str, Any] = {}
    for key, value in sections.items():
        flat |= (
            flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def flat_settings(settings: Settings) -> dict[str, Any]:
    """Every setting, by its dotted path."""
    return flatten(dataclasses.asdict(settings) | {"model": registry.with_defaults(settings.model)})


def settings_of(config: Config | Settings, overrides: Changes | None = None) -> Settings:
    """A config as checked values, with any overrides. The config itself is left as it is."""
    if not isinstance(config, Settings):
        config = config if isinstance(config, ConfigDict) else get_config(config)
        config = Settings.of(config.to_dict())
    return Settings.of(override(ConfigDict(dataclasses.asdict(config)), overrides or {}).to_dict())


def _from_file(path: Path, argument: str) -> ConfigDict:
    require(path.is_file(), f"{path}: no such file")
    try:
        build = runpy.run_path(str(path)).get("get_config")
        config = build and (build(argument) if argument else build())
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        where = f"{path}, line {frames[-1].lineno}" if frames else path
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    require(isinstance(config, ConfigDict), f"{path} needs a get_config that returns a ConfigDict")
    # What the file leaves out takes its default, and can be overridden like the rest.
    return ConfigDict(dataclasses.asdict(settings_of(config))).lock()
