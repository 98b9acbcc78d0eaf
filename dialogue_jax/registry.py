"""Models and presets by name, from the entry points of any installed package."""

import dataclasses
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from input_pipeline.errors import require, require_known

if TYPE_CHECKING:
    from dialogue_jax.model import DialogueModel

MODELS, PRESETS = "dialogue_jax.models", "dialogue_jax.presets"


def names(group: str) -> list[str]:
    return sorted(entry_points(group=group).names)


def find(group: str, name: str) -> Any:
    require_known("model", name, names(group))
    return entry_points(group=group)[name].load()


def build_model(section: Mapping[str, Any], vocab_size: int) -> "DialogueModel":
    """From the `model` section of a config."""
    options = dict(section)
    kind = find(MODELS, options.pop("name"))
    known = {entry.name for entry in dataclasses.fields(kind)} - {"vocab_size", "parent", "name"}
    for key, value in options.items():
        require_known("model setting", key, known)
        require(type(value) is not int or value > 0, f"model.{key} must be at least 1")
    require(0 <= options.get("dropout", 0) < 1, "model.dropout must be at least 0 and under 1")
    return kind(vocab_size=vocab_size, **options)
