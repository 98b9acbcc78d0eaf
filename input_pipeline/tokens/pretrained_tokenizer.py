"""T5's SentencePiece model, rewritten so that its special ids are ours."""

import unicodedata

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from input_pipeline.errors import require
from input_pipeline.tokens.tokenizer import BOS, EOS, PAD, UNK, UNKNOWN, Tokenizer

_JOINERS = "\u200c\u200d"  # they hold emoji together, and shape Persian and Indic words
_NUMERALS = ("<super>", "<sub>", "<fraction>")


def tokenizer_of_t5(model: bytes, vocab_size: int) -> Tokenizer:
    """Makes a tokenizer of T5's SentencePiece model.

    BOS is put in after PAD, so every other id is one more than T5's.
    """
    proto, piece = ModelProto.FromString(model), ModelProto.SentencePiece
    spec = proto.trainer_spec
    special = spec.pad_id, spec.eos_id, spec.unk_id
    require(special == (0, 1, 2), "its padding, end and unknown tokens are not 0, 1 and 2")
    # The embeddings have further rows, for the sentinels of pretraining. No text encodes to them.
    spare = range(len(proto.pieces), vocab_size)
    proto.pieces.extend(piece(piece=f"<spare_{n}>", type=piece.CONTROL) for n in spare)
    proto.pieces.insert(BOS, piece(piece="<start>", type=piece.CONTROL))
    spec.pad_id, spec.bos_id, spec.eos_id, spec.unk_id = PAD, BOS, EOS, UNK
    spec.bos_piece, spec.unk_surface = "<start>", UNKNOWN
    proto.normalizer_spec.precompiled_charsmap = _keeping_meaning(model)
    return Tokenizer(proto.SerializeToString(deterministic=True))


def _keeping_meaning(model: bytes) -> bytes:
    """T5's rules of normalisation, but for those that would turn 10² into 102 or split an emoji."""

    def is_kept(text: str) -> bool:
        is_numeral = text.isnumeric() and unicodedata.decomposition(text[0]).startswith(_NUMERALS)
        return is_numeral or text in _JOINERS

    sentencepiece.set_min_log_level(2)
    rules = sentencepiece.SentencePieceNormalizer(model_proto=model).decompile()
    normalizer = sentencepiece.SentencePieceNormalizer(
        norm_map=[(text, normal) for text, normal in rules if not is_kept(text)]
    )
    return ModelProto.FromString(
        normalizer.serialized_model_proto()
    ).normalizer_spec.precompiled_charsmap
