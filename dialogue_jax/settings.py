"""A config as checked, frozen values. The defaults here are those of every preset."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from input_pipeline.errors import require, require_known
from input_pipeline.settings import DataSettings, TopicSettings, require_at_least

MAX_REPLY_TOKENS = 1024
MAX_BEAM_SIZE = 1024
MAX_CANDIDATES = 512  # comparing them grows with the cube
MAX_DRAWN = 16_384  # tokens for one reply; the consensus numbers their pairs in 32 bits
_FEWEST_STEPS_BETWEEN = 30  # validations within an epoch
_NO_SAMPLING = {"temperature": 0.0, "top_k": 0, "top_p": 1.0, "candidates": 1, "recall": 0.9}


@dataclass(frozen=True)
class TrainSettings:
    """The `train` section of a config."""

    epochs: int = 50
    steps: int = 0  # if set, in place of epochs
    minutes: float = 0.0  # if set, training ends after this long, should it not have ended before
    batch_size: int = 64  # over all devices
    micro_batches: int = 4  # a batch is this many groups of like size, computed one after another
    max_shapes: int = 8  # each is compiled once; more of them means less padding
    neighbours: int = 1  # examples of a conversation kept together, to encode their turns once
    optimizer: str = "adam"  # or "muon"
    learning_rate: float = 1e-4
    warmup_steps: int = 0  # if set, the rate rises this long and then falls as 1 / sqrt(step)
    patience: int = 0  # if set, the rate halves after this many validations with no better loss
    stop_after: int = 0  # if set, epochs end early after this many validations with no better loss
    frozen: str = ""  # parts of the model that are not trained, as "embed,positions"
    weight_decay: float = 0.0  # L2, added to the gradient before the optimiser
    decoupled_decay: float = 0.0  # as AdamW's: each step takes this times the rate off the matrices
    clip_norm: float = 0.0
    average: float = 0.0  # if set, weights are averaged over about this last share of the steps
    seed: int = 0
    log_every: int = 50
    checkpoint_every: int = 500
    validate_every: int = 0  # steps; if not set, as below
    validations_per_epoch: int = 1
    parallel: str = "jit"  # or "pmap"

    def __post_init__(self) -> None:
        require_known("train.parallel", self.parallel, ("jit", "pmap"))
        require_known("train.optimizer", self.optimizer, ("adam", "muon"))
        require_at_least(
            0, "train", self, *(vars(self).keys() - {"parallel", "optimizer", "frozen"})
        )
        counts = ("epochs", "batch_size", "micro_batches", "max_shapes", "neighbours")
        require_at_least(1, "train", self, *counts, "log_every", "checkpoint_every")
        require_at_least(1, "train", self, "validations_per_epoch")

    def validation_interval(self, steps_per_epoch: int) -> int:
        """The steps between validations. A short epoch is not divided, as little would change."""
        divided = math.ceil(steps_per_epoch / self.validations_per_epoch)
        return self.validate_every or max(divided, min(steps_per_epoch, _FEWEST_STEPS_BETWEEN))

    @property
    def frozen_parts(self) -> frozenset[str]:
        return frozenset(self.frozen.replace(",", " ").split())

    @property
    def micro_batch_count(self) -> int:
        """The number of micro-batches: the most that are allowed and divide the batch evenly."""
        return math.gcd(self.batch_size, self.micro_batches)


def _option(default: float, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class DecodeSettings:
    """The `decode` section of a config, which is greedy without a beam or a temperature.

    Lengths are in tokens.
    """

    beam_size: int = _option(1, "search with a beam this wide")
    length_penalty: float = _option(1.0, "a beam ranks by log-probability / length ** this")
    temperature: float = _option(0.0, "sample, if above 0")
    top_k: int = _option(0, "sample from this many likeliest tokens")
    top_p: float = _option(1.0, "sample from the likeliest tokens that hold this share")
    candidates: int = _option(1, "draw this many replies, and give the one most like the others")
    recall: float = _option(0.9, "its weight in that likeness, from 0 to 1; more is longer")
    seed: int = _option(0, "for sampling")
    min_length: int = _option(1, "fewest tokens in a reply")
    max_length: int = _option(64, "most tokens in a reply; 0 for as many as it was trained on")
    block_ngrams: int = _option(0, "no run of this many tokens appears twice in a reply")
    batch_size: int = _option(64, "conversations decoded together")

    def __post_init__(self) -> None:
        require_at_least(0, "decode", self, *(vars(self).keys() - {"length_penalty"}))
        require_at_least(1, "decode", self, "beam_size", "candidates", "batch_size")
        require(math.isfinite(self.length_penalty), "length_penalty must be a finite number")
        require(0 < self.top_p <= 1, "top_p must be above 0 and at most 1")
        require(self.recall <= 1, "recall must be at most 1")
        require(self.seed < 2**32, "seed must be under 2**32")
        require(not 0 < self.max_length < self.min_length, "min_length is above max_length")
        require(self.max_length <= MAX_REPLY_TOKENS, f"max_length is at most {MAX_REPLY_TOKENS}")
        require(self.beam_size <= MAX_BEAM_SIZE, f"beam_size is at most {MAX_BEAM_SIZE}")
        require(self.candidates <= MAX_CANDIDATES, f"candidates is at most {MAX_CANDIDATES}")
        drawn = self.candidates * self.max_length
        require(drawn <= MAX_DRAWN, f"candidates times max_length is at most {MAX_DRAWN:,}")
        if self.temperature:
            require(self.beam_size == 1, "choose a beam_size or a temperature, not both")
        else:
            is_plain = _NO_SAMPLING.items() <= vars(self).items()
            require(is_plain, "top_k, top_p, candidates and recall need a temperature")

    @property
    def hypotheses(self) -> int:
        return max(self.beam_size, self.candidates)

    @property
    def signature(self) -> str:
        """The method, and whatever else differs from the defaults and can change a reply."""
        method = "sample" if self.temperature else "beam" if self.beam_size > 1 else "greedy"
        defaults = vars(type(self)(batch_size=self.batch_size))
        return ",".join([method, *(f"{k}={v}" for k, v in vars(self).items() if v != defaults[k])])

    def but(self, **changes: Any) -> Self:
        """The same settings with some changes."""
        return _section(type(self), "decode", vars(self) | with_one_method(changes))


def with_one_method(changes: dict[str, Any]) -> dict[str, Any]:
    """Completes changes that ask for a beam or a temperature, to put the other aside."""
    if changes.get("temperature"):
        return {"beam_size": 1} | changes
    return _NO_SAMPLING | changes if changes.keys() & {"temperature", "beam_size"} else changes


@dataclass(frozen=True)
class Settings:
    """A whole config, as checked values."""

    model: dict[str, Any]  # its registered name, and the fields of its class
    data: DataSettings = field(default_factory=DataSettings)
    topics: TopicSettings = field(default_factory=TopicSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    decode: DecodeSettings = field(default_factory=DecodeSettings)
    precision: str = "auto"  # of matrix products; "auto" is the faster one on this machine
    init_from: str = ""  # a run whose weights and tokenizer this one starts from

    def __post_init__(self) -> None:
        require_known("precision", self.precision, ("auto", "float32", "bfloat16"))
        require("name" in self.model, "the config has no model.name")

    def decoding(self, **changes: Any) -> DecodeSettings:
        """The `decode` section with these changes, and with its length worked out if that is 0."""
        decode = self.decode.but(**changes)
        trained_on = min(self.data.reply_tokens + 1, MAX_REPLY_TOKENS)  # one more, for the end
        return decode.but(max_length=decode.max_length or max(trained_on, decode.min_length))

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        sections = {
            entry.name: _section(entry.type, entry.name, config.get(entry.name, {}))
            for entry in dataclasses.fields(cls)
            if dataclasses.is_dataclass(entry.type)
        }
        return _section(cls, "config", {"model": {}, **config, **sections})


def _section(kind: Any, name: str, values: Mapping[str, Any]) -> Any:
    types: dict[str, Any] = {entry.name: entry.type for entry in dataclasses.fields(kind)}
    for key, value in values.items():
        require_known(f"{name} setting", key, types)
        if types[key] in (int, float, str, bool):
            accepted = (int, float) if types[key] is float else types[key]
            require(isinstance(value, accepted), f"{name}.{key} must be {types[key].__name__}")
    return kind(**values)
