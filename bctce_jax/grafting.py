"""BCTCE's first parameters from T5's, such that before training it computes just what T5 does.

T5's encoder layer is BCTCE's without the intra-attention. That, the decoder's attention on the
utterance and the copying all start by adding nothing.
"""

import numpy as np
from jaxtyping import PyTree


def context_encoder(encoder: PyTree) -> PyTree:
    """The context encoder's parameters, in which both channels start from T5's encoder."""
    params = {}
    for name, part in encoder.items():
        match name.split("_"):
            case "attend", layer:
                params[f"inter_{layer}"] = part
                params[f"intra_dialogue_{layer}"] = params[f"intra_document_{layer}"] = _muted(part)
            case "feed", layer:
                params[f"feed_dialogue_{layer}"] = params[f"feed_document_{layer}"] = part
            case _:
                params[name] = part
    return params


def decoder(t5_decoder: PyTree, source_count: int) -> PyTree:
    """The decoder's parameters, with T5's cross-attention on the first source.

    A muted copy of it reads any second source.
    """
    if source_count == 1:
        return t5_decoder
    return {
        name: part | {"cross_1": _muted(part["cross_0"])} if "cross_0" in part else part
        for name, part in t5_decoder.items()
    }


def shut_gate(width: int) -> PyTree:
    """The parameters of a copy gate that lets nothing be copied."""
    shapes = {"kernel": (width, 1), "bias": (1,), "opening": ()}
    return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}


def _muted(sublayer: PyTree) -> PyTree:
    """The same attention sublayer, with an output matrix of zeros."""
    attention = sublayer["attention"]
    zeros = np.zeros_like(attention["out"]["kernel"])
    return sublayer | {"attention": attention | {"out": {"kernel": zeros}}}
