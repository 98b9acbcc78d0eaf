"""Runs the weights of a pretrained `transformer` run in CTranslate2, in int8."""

import os
from pathlib import Path

import ctranslate2
import jax
import numpy as np
from ctranslate2.specs import Activation, TransformerSpec
from flax import linen as nn
from jaxtyping import PyTree

from dialogue_jax import Responder
from input_pipeline.tokens.tokenizer import BOS, EOS, PAD, UNK


class Baseline:
    """CTranslate2 on all cores, decoding greedily. Its tokens are our ids, written as text."""

    def __init__(self, responder: Responder, folder: Path) -> None:
        spec = _spec(responder)
        spec.validate()
        spec.optimize(quantization="int8")
        spec.save(str(folder))
        cores = len(os.sched_getaffinity(0))
        self._translator = ctranslate2.Translator(str(folder), "cpu", intra_threads=cores)
        self._max_length = responder.settings.decoding().max_length

    def replies(self, inputs: list[list[int]], batch_size: int) -> list[list[int]]:
        """The ids of the reply to each input, without EOS."""
        results = self._translator.translate_batch(
            [list(map(str, ids)) for ids in inputs],
            max_batch_size=batch_size,
            beam_size=1,
            max_decoding_length=self._max_length,
            suppress_sequences=[[str(PAD)], [str(BOS)]],
        )
        return [list(map(int, result.hypotheses[0])) for result in results]


def _spec(responder: Responder) -> TransformerSpec:
    model, params = responder.model, jax.device_get(nn.unbox(responder.weights))
    spec = TransformerSpec.from_config(
        (model.layers, model.decoder_layers),
        model.heads,
        activation=Activation.GELUTanh,
        relative_attention_bias=True,
        ffn_glu=True,
        rms_norm=True,
    )
    encoder, decoder = params["encoder"], params["decoder"]

    def attention(theirs: object, ours: PyTree, fused: list[str], stack: PyTree = None) -> None:
        """CTranslate2 keeps the projections that read the same vectors as one matrix."""
        for linear, names in zip(theirs.linear, fused, strict=True):
            linear.weight = _matrix(*(ours["attention"][name] for name in names.split()))
        theirs.layer_norm.gamma = ours["add"]["norm"]["scale"]
        theirs.queries_scale = model.head_size**-0.5
        if stack:
            theirs.relative_attention_bias = stack["positions"]["table"]
            theirs.relative_attention_max_distance = np.int32(model.max_distance)

    def feed_forward(theirs: object, ours: PyTree) -> None:
        linears = {"hidden": theirs.linear_0, "linear": theirs.linear_0_noact}
        for name, linear in (linears | {"out": theirs.linear_1}).items():
            linear.weight = _matrix(ours[name])
        theirs.layer_norm.gamma = ours["add"]["norm"]["scale"]

    on_itself = ["query key value", "out"]
    for n, layer in enumerate(spec.encoder.layer):
        attention(layer.self_attention, encoder[f"attend_{n}"], on_itself, encoder)
        feed_forward(layer.ffn, encoder[f"feed_{n}"])
    for n, layer in enumerate(spec.decoder.layer):
        ours = decoder[f"stack_{n}"]
        attention(layer.self_attention, ours["own"], on_itself, decoder)
        attention(layer.attention, ours["cross_0"], ["query", "key value", "out"])
        feed_forward(layer.ffn, ours["feed"])
    for theirs, ours in ((spec.encoder, encoder), (spec.decoder, decoder)):
        theirs.layer_norm.gamma, theirs.scale_embeddings = ours["end"]["norm"]["scale"], False
    for embeddings in (spec.encoder.embeddings[0], spec.decoder.embeddings):
        embeddings.weight = params["embed"]["table"].copy()  # it is quantised in place
    spec.decoder.projection.weight = _matrix(params["embed"])

    vocabulary, config = list(map(str, range(model.vocab_size))), spec.config
    spec.register_source_vocabulary(vocabulary)
    spec.register_target_vocabulary(vocabulary)
    config.bos_token = config.decoder_start_token = str(BOS)
    config.eos_token, config.unk_token = str(EOS), str(UNK)
    config.layer_norm_epsilon = model.norm_epsilon
    return spec


def _matrix(*layers: PyTree) -> np.ndarray:
    """The kernels of some dense layers as one matrix, with a row for each output."""
    return np.ascontiguousarray(np.hstack([layer["kernel"] for layer in layers]).T)
