"""What a run starts from: nothing, another run, or a pretrained model."""

from dataclasses import replace

from jaxtyping import PyTree

from dialogue_jax import registry
from dialogue_jax.config import flatten
from dialogue_jax.families.pretrainable import PretrainableModel
from dialogue_jax.model import DialogueModel
from dialogue_jax.pretrained.t5 import ARCHITECTURE, T5
from dialogue_jax.run.checkpoints import load_params
from dialogue_jax.run.folder import RunFolder, differences
from dialogue_jax.settings import Settings
from input_pipeline.errors import require
from input_pipeline.tokens.tokenizer import Tokenizer


def parent_of(settings: Settings, run: RunFolder | None) -> RunFolder | None:
    """The run that has the tokenizer and the weights: this one, if it has begun."""
    if run is not None and run.has_checkpoints():
        return run
    return RunFolder(settings.init_from) if settings.init_from else None


def inheriting(settings: Settings, parent: RunFolder) -> Settings:
    """The settings, with what the parent's weights fix. It needs no network."""
    theirs, model = parent.settings(), settings.model
    if model.get("pretrained") and model["pretrained"] == theirs.model.get("pretrained"):
        revision = model["revision"] or theirs.model["revision"]
        model = model | {name: theirs.model[name] for name in ARCHITECTURE} | {"revision": revision}
    if not settings.init_from:
        return replace(settings, model=model)
    old, new = (
        flatten({"model": registry.with_defaults(x) | {"dropout": 0}})
        for x in (theirs.model, model)
    )
    require(old == new, f"{parent.path} holds another kind of model ({differences(old, new)})")
    lower = settings.data.lower or theirs.data.lower_case  # it has seen nothing else
    return replace(settings, model=model, data=replace(settings.data, lower=lower))


def from_pretrained(settings: Settings) -> tuple[Settings, Tokenizer]:
    """The settings with the pretrained model's architecture and revision, and its tokenizer."""
    model, defaults = settings.model, registry.model_defaults(settings.model["name"])
    example = f"--config={model['name']}:{settings.data.corpus},pretrained"
    require(settings.data.form, f"model.pretrained needs its recipe too, as in {example}")
    t5 = T5(model["pretrained"], model.get("revision", ""))
    for name in ARCHITECTURE.keys() & model.keys():
        require(
            model[name] in (defaults[name], t5.settings[name]),
            f"{t5.name} has its own sizes, so leave out any size option or override: {example}",
        )
    return replace(settings, model=model | t5.settings), t5.tokenizer


def starting_params(model: DialogueModel, settings: Settings) -> PyTree | None:
    """The parameters before the first step, or None for a model that starts from nothing."""
    if settings.init_from:
        return load_params(RunFolder(settings.init_from).checkpoints, "best")[1]
    if isinstance(model, PretrainableModel) and model.pretrained:
        return model.params_from(T5(model.pretrained, model.revision).params())
    return None
