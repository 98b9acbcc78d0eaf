"""A trained model, ready to reply."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int, PyTree
from ml_collections import ConfigDict
from tqdm import tqdm

from dialogue_jax import backend, registry
from dialogue_jax.backend import SPLIT, WHOLE
from dialogue_jax.config import Changes, override, settings_of
from dialogue_jax.decoding.search import decode
from dialogue_jax.likelihood import in_order
from dialogue_jax.model import DialogueModel
from dialogue_jax.run.checkpoints import load_params
from dialogue_jax.run.folder import RunFolder
from dialogue_jax.settings import DecodeSettings, Settings
from input_pipeline.conversation import Conversation
from input_pipeline.encoder import Encoder
from input_pipeline.errors import require
from input_pipeline.examples import Examples
from input_pipeline.formats.records import conversation_of
from input_pipeline.layout import Batch
from input_pipeline.plan import Plan, live_batch

_MAX_SHAPES = 4
_LIVE_ROWS = 4  # up to here, a roomy shape that is already compiled beats a tight one that is not
_OPEN_TO_CHANGE = (
    "decode.",
    "precision",
    "data.source",
    "data.dir",
    "data.encoding",
    "data.columns",
)


@dataclasses.dataclass(frozen=True, repr=False)
class Responder:
    """Each method takes any field of `DecodeSettings` as a keyword, such as `beam_size=5`."""

    settings: Settings
    encoder: Encoder
    model: DialogueModel
    weights: PyTree
    step: int  # of the checkpoint

    @property
    def reads_documents(self) -> bool:
        return "document" in self.model.reads or self.settings.data.document_as_turn

    def reply(self, turns: Sequence[str], document: str | None = None, **decoding: Any) -> str:
        """The next turn of one conversation."""
        return self.replies([{"turns": turns, "document": document}], **decoding)[0]

    def replies(
        self, conversations: Iterable[Conversation | Mapping[str, Any]], **decoding: Any
    ) -> list[str]:
        """The next turn of each conversation, given in either JSON form."""
        read = (c if isinstance(c, Conversation) else conversation_of(c) for c in conversations)
        return self.answer(self.encoder.requests(read), **decoding)

    def answer(self, examples: Examples, **decoding: Any) -> list[str]:
        tokens = self.tokens(examples, self.settings.decode.but(**decoding)) if examples else ()
        return [self.encoder.tokenizer.decode(reply).strip() for reply in tokens]

    def tokens(
        self, examples: Examples, settings: DecodeSettings
    ) -> Int[np.ndarray, "examples steps"]:
        seed, live = np.uint32(settings.seed), len(examples) <= _LIVE_ROWS
        write = _writer(self.model, dataclasses.replace(settings, seed=0, batch_size=1), live)
        if live:
            batch = live_batch(examples, self.model.reads)
            return in_order([(batch.examples, write(self.weights, batch, seed))])
        plan = Plan(
            examples,
            self.model.reads,
            self.model.cost,
            micro_batch_size=min(settings.batch_size, len(examples)),
            max_shapes=_MAX_SHAPES,
            devices=jax.device_count(),
        )
        results: list[tuple[np.ndarray, Array]] = []
        for batch in tqdm(
            plan, "Replying", plan.steps_per_epoch, leave=False, delay=2, disable=None
        ):
            results.append((batch.examples, write(self.weights, batch, seed)))
            jax.block_until_ready(results[-2:-1])
        return in_order(results)


def load(
    workdir: str | Path, checkpoint: str = "best", overrides: Changes | None = None
) -> Responder:
    """The model in a run folder. `overrides` may change decoding, precision and where data lies."""
    backend.set_up()
    run = RunFolder(workdir)
    config = override(ConfigDict(dataclasses.asdict(run.settings())), overrides or {})
    for path in overrides or {}:
        require(path.startswith(_OPEN_TO_CHANGE), f"{path} was fixed by training")
    settings = settings_of(config)
    encoder = run.encoder(settings)
    model = registry.build_model(settings.model, len(encoder.tokenizer))
    step, params = load_params(run.checkpoints, checkpoint)
    cast = partial(backend.cast_kernels, dtype=backend.compute_dtype(settings.precision))
    return Responder(settings, encoder, model, jax.jit(cast)(params), step)


@lru_cache(maxsize=32)
def _writer(model: DialogueModel, settings: DecodeSettings, live: bool) -> Callable:
    def best(weights: PyTree, batch: Batch, seed: Array) -> Int[Array, "rows steps"]:
        return decode(model, settings, weights, batch, seed).tokens[:, 0]

    return jax.jit(best) if live else backend.on_each_device(best, (WHOLE, SPLIT, WHOLE), SPLIT)
