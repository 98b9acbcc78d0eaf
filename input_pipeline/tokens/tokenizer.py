"""SentencePiece tokenizers. One that we learn falls back on bytes, so no word is unknown to it."""

import io
import itertools
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import sentencepiece

from input_pipeline.errors import require
from input_pipeline.tokens.ragged import Ragged
from input_pipeline.tokens.split import Split

PAD, BOS, EOS, UNK = 0, 1, 2, 3
UNKNOWN = "\ufffd"  # how UNK is written
_RESERVED_PIECES = 4 + 256  # the special ids, and one for each byte
_SAMPLE_BYTES = 10_000_000
_SENTENCE_CHARACTERS = 1000  # at four bytes each, under the length at which the trainer drops one


class Tokenizer:
    """A SentencePiece model whose first ids are PAD, BOS, EOS and UNK."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    def __len__(self) -> int:
        return self._processor.get_piece_size()

    def encode(self, texts: Iterable[str]) -> Ragged:
        """The ids of each text, followed by EOS."""

        def encoded(texts: Iterator[str]) -> Iterator[list[int]]:
            while chunk := list(itertools.islice(texts, 4096)):
                yield from self._processor.encode(chunk, add_eos=True)

        return Ragged.of(encoded(iter(texts)), "i")

    def places(self, text: str) -> list[tuple[int, int]]:
        """Where each token of a text starts and stops in it, in characters."""
        return self._processor.encode_as_offset_mapping(text)["offsets"]

    def unknown_in(self, text: str) -> list[str]:
        """The stretches of a text that each encode to UNK."""
        ids, pieces = self._processor.encode(text), self._processor.encode_as_pieces(text)
        return [piece for token, piece in zip(ids, pieces, strict=True) if token == UNK]

    def decode(self, ids: Sequence[int] | np.ndarray, unknown: Iterable[str] = ()) -> str:
        """The text, with each UNK written as the next of `unknown`. Other special ids give none."""
        text, remaining = self._processor.decode(np.asarray(ids).tolist()), iter(unknown)
        return re.sub(UNKNOWN, lambda _: next(remaining, UNKNOWN), text)

    def spell(self, ids: Sequence[int] | np.ndarray, unknown: Iterable[str] = ()) -> list[bytes]:
        """The UTF-8 of each piece, with the space that starts a word. UNK is as in `decode`."""
        remaining = iter(unknown)
        return [
            next(remaining, UNKNOWN).encode() if piece == UNK else self._spellings[piece]
            for piece in np.asarray(ids).tolist()
        ]

    @cached_property
    def _spellings(self) -> list[bytes]:
        def spelling(token: int) -> bytes:
            piece = self._processor.id_to_piece(token)
            if self._processor.is_byte(token):  # such as <0x41>
                return bytes([int(piece.strip("<>"), 16)])
            return b"" if self._processor.is_control(token) else piece.replace("▁", " ").encode()

        return list(map(spelling, range(len(self))))

    @cached_property
    def keeps_line_breaks(self) -> bool:
        return "\n" in self._processor.normalize("a\nb")

    @cached_property
    def blanks(self) -> tuple[int, ...]:
        """The pieces that are only white space."""
        texts = self._processor.decode([[piece] for piece in range(len(self))])
        return tuple(piece for piece, text in enumerate(texts) if piece > UNK and not text.strip())

    def whole_piece(self, word: str) -> int | None:
        """The id of the piece that spells a lower-case word, in either case, if there is one."""
        # Scripts that are written without spaces have no piece with the word-start mark.
        bare = [] if word.isascii() or len(word) > 1 else [word]
        spellings = [*bare, f"▁{word}", f"▁{word.capitalize()}"]
        return next((i for i in self._processor.piece_to_id(spellings) if i != UNK), None)


def train_tokenizer(split: Split, vocab_size: int) -> Tokenizer:
    sentences = _sample_sentences(split)
    require(sentences, "the training split holds no text")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=itertools.chain(sentences, _word_hints(sentences)),
        model_writer=model,
        vocab_size=vocab_size,
        hard_vocab_limit=False,
        byte_fallback=True,
        character_coverage=_affordable_coverage(sentences, vocab_size),
        normalizer=_one_kind_of_space(),
        pad_id=PAD,
        bos_id=BOS,
        eos_id=EOS,
        unk_id=UNK,
        num_threads=4,  # fixed, because the ids depend on it
        minloglevel=2,
    )
    return Tokenizer(model.getvalue())


def _one_kind_of_space() -> sentencepiece.SentencePieceNormalizer:
    """Rules of normalisation that make one space of any white space, and change no more."""
    sentencepiece.set_min_log_level(2)
    spaces = filter(str.isspace, map(chr, range(sys.maxunicode)))
    return sentencepiece.SentencePieceNormalizer(
        norm_map=[(space, " ") for space in spaces if space != " "],
        add_dummy_prefix=True,
        escape_whitespaces=True,
        remove_extra_whitespaces=True,
    )


def _sample_sentences(split: Split) -> list[str]:
    # Sampled here because SentencePiece's own sampling differs from process to process.
    order = np.random.default_rng(0).permutation(len(split.texts))
    count = np.searchsorted(split.texts.lengths[order].cumsum(), _SAMPLE_BYTES) + 1
    return [
        text[start : start + _SENTENCE_CHARACTERS]
        for text in map(split.text, order[:count])
        if text.strip()
        for start in range(0, len(text), _SENTENCE_CHARACTERS)
    ]


def _word_hints(sentences: list[str]) -> list[str]:
    """Extra sentences that let each repeated word become a piece.

    SentencePiece considers only strings that are seen with two different characters after them.

    So it would make no piece of a word that a space always follows, however frequent.
    """
    counts = Counter(word for sentence in sentences for word in sentence.split())
    return [f"{word}." for word, count in counts.items() if count > 1]


def _affordable_coverage(sentences: list[str], vocab_size: int) -> float:
    """The share of the text whose characters get a piece: Chinese has more than may fit."""
    counts = sorted(Counter(itertools.chain.from_iterable(sentences)).values(), reverse=True)
    room = (vocab_size - _RESERVED_PIECES) * 9 // 10
    if len(counts) <= room // 10:
        return 1.0
    coverage = min(0.9995, sum(counts[:room]) / sum(counts))
    require(
        coverage >= 0.98,  # the least that SentencePiece accepts
        f"data.vocab_size={vocab_size} is too small for a text of {len(counts)} characters",
    )
    return coverage
