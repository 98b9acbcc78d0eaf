"""Reads a T5 as transformers saves it: its architecture, its tokenizer and its weights."""

import json
import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import PyTree

from dialogue_jax.layers.blocks import FEED_FORWARDS
from dialogue_jax.pretrained.hub import fetch
from input_pipeline.errors import InputError, require
from input_pipeline.tokens.pretrained_tokenizer import tokenizer_of_t5
from input_pipeline.tokens.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

# Each model setting, and the key of config.json that gives it.
ARCHITECTURE = {
    "width": "d_model",
    "heads": "num_heads",
    "inner": "d_ff",
    "layers": "num_layers",
    "decoder_layers": "num_decoder_layers",
    "head_size": "d_kv",
    "feed_forward": "feed_forward_proj",
    "buckets": "relative_attention_num_buckets",
    "max_distance": "relative_attention_max_distance",
    "norm_epsilon": "layer_norm_epsilon",
}
_WEIGHTS = "model*.safetensors"


class T5:
    """One pretrained model. Each of its files is downloaded when it is first needed."""

    def __init__(self, name: str, revision: str = "") -> None:
        self.name = name
        _, self.revision = fetch(name, revision, "config.json")
        self._config = self._read_config()

    @property
    def settings(self) -> dict[str, Any]:
        """The model settings that this model fixes."""
        architecture = {ours: self._config[theirs] for ours, theirs in ARCHITECTURE.items()}
        return architecture | {"revision": self.revision}

    @cached_property
    def tokenizer(self) -> Tokenizer:
        (file,) = self._files("spiece.model")
        try:
            return tokenizer_of_t5(file.read_bytes(), self._config["vocab_size"])
        except Exception as error:  # protobuf and SentencePiece have their own kinds
            raise _damaged(file, error) from error

    def params(self) -> PyTree:
        """The weights as "embed", "encoder" and "decoder", in the names of our layers."""
        logger.info("Starting from %s", self.name)
        tensors: dict[str, np.ndarray] = {}
        for file in self._files(_WEIGHTS):
            try:
                tensors |= safetensors.numpy.load_file(file)
            except safetensors.SafetensorError as error:
                raise _damaged(file, error) from error
        try:
            return _renamed(tensors, self._config)
        except KeyError as missing:
            raise InputError(f"{self.name} is not a whole T5: it has no {missing}") from None

    def _read_config(self) -> dict[str, Any]:
        (file,) = self._files("config.json")
        try:
            config = dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise _damaged(file, error) from error
        kind = config.get("model_type")
        require(kind in ("t5", "mt5"), f"{self.name} is not a T5: its model_type is {kind!r}")
        # What transformers assumes of the keys that older files leave out.
        config = {
            "num_decoder_layers": config.get("num_layers"),
            "feed_forward_proj": "relu" if kind == "t5" else "gated-gelu",
            "relative_attention_max_distance": 128,
            "scale_decoder_outputs": kind == "t5" and config.get("tie_word_embeddings", True),
        } | {key: value for key, value in config.items() if value is not None}
        for key in (*ARCHITECTURE.values(), "vocab_size"):
            require(key in config, f"{file} has no {key}")
        layer = config["feed_forward_proj"]
        require(layer in FEED_FORWARDS, f"{self.name} has {layer} layers, which are not supported")
        return config

    def _files(self, pattern: str) -> list[Path]:
        files = sorted(fetch(self.name, self.revision, pattern)[0].glob(pattern))
        require(files, f"{self.name} has no {pattern.replace('*', '')}")
        return files


def _damaged(file: Path, error: Exception) -> InputError:
    return InputError(
        f"{file.resolve()} is damaged or cut short ({error}); delete it and fetch it anew"
    )


def _renamed(tensors: dict[str, np.ndarray], config: dict[str, Any]) -> PyTree:
    """T5's weights under the names of our layers.

    T5's two constant factors are folded into its weights, so our layers need not know them.
    """

    def weight(name: str) -> np.ndarray:
        return np.asarray(tensors[f"{name}.weight"], np.float32)

    def norm(name: str) -> PyTree:
        return {"norm": {"scale": weight(name)}}

    def attend(at: str, kind: str) -> PyTree:
        q, k, v, o = (weight(f"{at}.{kind}.{name}").T for name in "qkvo")
        q = q * config["d_kv"] ** 0.5  # we divide scores by this, and T5 does not
        attention = _kernels(query=q, key=k, value=v, out=o)
        return {"attention": attention, "add": norm(f"{at}.layer_norm")}

    def feed(at: str) -> PyTree:
        _, is_gated = FEED_FORWARDS[config["feed_forward_proj"]]
        names = {"out": "wo"} | (
            {"hidden": "wi_0", "linear": "wi_1"} if is_gated else {"hidden": "wi"}
        )
        dense = {ours: weight(f"{at}.DenseReluDense.{theirs}").T for ours, theirs in names.items()}
        return _kernels(**dense) | {"add": norm(f"{at}.layer_norm")}

    def stack(name: str) -> PyTree:
        positions = weight(f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias")
        return {"positions": {"table": positions}, "end": norm(f"{name}.final_layer_norm")}

    encoder, decoder = stack("encoder"), stack("decoder")
    for n in range(config["num_layers"]):
        encoder[f"attend_{n}"] = attend(f"encoder.block.{n}.layer.0", "SelfAttention")
        encoder[f"feed_{n}"] = feed(f"encoder.block.{n}.layer.1")
    for n in range(config["num_decoder_layers"]):
        decoder[f"stack_{n}"] = {
            "own": attend(f"decoder.block.{n}.layer.0", "SelfAttention"),
            "cross_0": attend(f"decoder.block.{n}.layer.1", "EncDecAttention"),
            "feed": feed(f"decoder.block.{n}.layer.2"),
        }
    words_out = weight("lm_head" if "lm_head.weight" in tensors else "shared")
    if config["scale_decoder_outputs"]:
        words_out = words_out * config["d_model"] ** -0.5
    # T5's token 0 is both our PAD and our BOS.
    table, kernel = (np.concatenate([words[:1], words]) for words in (weight("shared"), words_out))
    return {"embed": {"table": table, "kernel": kernel.T}, "encoder": encoder, "decoder": decoder}


def _kernels(**matrices: np.ndarray) -> PyTree:
    return {name: {"kernel": matrix} for name, matrix in matrices.items()}
