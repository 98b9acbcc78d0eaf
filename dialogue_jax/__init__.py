"""Train, evaluate and talk to dialogue models.

>>> dialogue_jax.train("bctce:demo,tiny,copy", "runs/demo")
>>> dialogue_jax.load("runs/demo").reply(["where is it from ?"], document="it comes from ...")
"""

import importlib
from typing import TYPE_CHECKING, Any

from input_pipeline.errors import InputError

if TYPE_CHECKING:
    from dialogue_jax.config import get_config
    from dialogue_jax.evaluation.evaluate import evaluate
    from dialogue_jax.evaluation.external import evaluate_replies, export_requests
    from dialogue_jax.metrics.scores import score, score_each
    from dialogue_jax.replying.reply import Reply
    from dialogue_jax.replying.responder import Responder, load
    from dialogue_jax.reporting.attention import attention_figure
    from dialogue_jax.reporting.report import report
    from dialogue_jax.reporting.reproduction import reproduce
    from dialogue_jax.run.export import export
    from dialogue_jax.serving.server import serve
    from dialogue_jax.training.train import resume, train

__all__ = [
    "InputError",
    "Reply",
    "Responder",
    "attention_figure",
    "evaluate",
    "evaluate_replies",
    "export",
    "export_requests",
    "get_config",
    "load",
    "report",
    "reproduce",
    "resume",
    "score",
    "score_each",
    "serve",
    "train",
]

# Imported on first use, so that `--help` and `score` do not wait for JAX.
_HOMES = {
    "get_config": "config",
    "evaluate": "evaluation.evaluate",
    "evaluate_replies": "evaluation.external",
    "export_requests": "evaluation.external",
    "score": "metrics.scores",
    "score_each": "metrics.scores",
    "report": "reporting.report",
    "attention_figure": "reporting.attention",
    "serve": "serving.server",
    "reproduce": "reporting.reproduction",
    "Reply": "replying.reply",
    "Responder": "replying.responder",
    "load": "replying.responder",
    "train": "training.train",
    "resume": "training.train",
    "export": "run.export",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
