"""Models, presets and papers by name, from the entry points of any installed package."""

import dataclasses
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from input_pipeline.errors import require, require_known

if TYPE_CHECKING:
    from dialogue_jax.model import DialogueModel

MODELS, PRESETS, PAPERS = "dialogue_jax.models", "dialogue_jax.presets", "dialogue_jax.papers"


_entry_points = cache(entry_points)  # each call reads the metadata of every installed package


def names(group: str) -> list[str]:
    """The names that installed packages have registered in a group."""
    return sorted(_entry_points(group=group).names)


def find(group: str, name: str) -> Any:
    """Imports what is registered under a name."""
    require_known("paper" if group == PAPERS else "model", name, names(group))
    return _entry_points(group=group)[name].load()


def model_defaults(name: str) -> dict[str, Any]:
    """The settings of a model, with their default values."""
    fields = dataclasses.fields(find(MODELS, name))
    return {x.name: x.default for x in fields if x.name not in ("vocab_size", "parent", "name")}


def with_defaults(section: Mapping[str, Any]) -> dict[str, Any]:
    """A `model` section, with any field that its class has gained since it was written."""
    is_installed = section["name"] in names(MODELS)  # a run can be reported on without its model
    return (model_defaults(section["name"]) if is_installed else {}) | dict(section)


def build_model(section: Mapping[str, Any], vocab_size: int) -> "DialogueModel":
    """Builds and checks the model that the `model` section of a config describes."""
    options = dict(section)
    name = options.pop("name")
    known = model_defaults(name)
    for key, value in options.items():
        require_known("model setting", key, known)
        require(type(value) is not int or value > 0, f"model.{key} must be at least 1")
    require(0 <= options.get("dropout", 0) < 1, "model.dropout must be at least 0 and under 1")
    model = find(MODELS, name)(vocab_size=vocab_size, **options)
    model.check()
    return model
