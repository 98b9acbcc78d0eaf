"""Why a reply was written: the model's attention for each of its words, as plain data."""

import codecs
from functools import lru_cache
from typing import Any, Literal, TypedDict

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from dialogue_jax.hardware import backend
from dialogue_jax.layers.packing import shift_right, unpacked
from dialogue_jax.model import DialogueModel
from input_pipeline.batching.batch import Batch
from input_pipeline.batching.live import live_batch
from input_pipeline.batching.plan import channels_in
from input_pipeline.tokens.examples import Examples, Spans
from input_pipeline.tokens.quoting import quoted_unknowns, text_of, unknown_texts
from input_pipeline.tokens.ragged import Ragged, concatenated_ranges
from input_pipeline.tokens.split import EMPTY
from input_pipeline.tokens.tokenizer import EOS, PAD, Tokenizer

PieceWeights = Float[np.ndarray, "reply_pieces pieces"]
_UNSPACED = "\u2e80"  # from here on are the scripts in which no space marks a word


class Excerpt(TypedDict):
    """A turn, a passage of the document, or the topic's words."""

    kind: Literal["turn", "passage", "topic"]
    label: str
    words: list[str]  # with their spaces, so that they join up to the text
    continues: list[bool]  # whether its text goes on, unread, before these words and after them
    weights: list[list[float]]  # for each word of the reply, on each of these
    total: list[float]  # for each word of the reply, on the source as a whole


class Explanation(TypedDict):
    """A reply, with the attention that each of its words paid to each source."""

    reply: str
    words: list[str]
    pointed: list[float] | None  # the share of each word's probability from copying or the topic
    pointed_label: str  # which of those this model has
    sources: list[Excerpt]


def explain(
    model: DialogueModel,
    weights: PyTree,
    tokenizer: Tokenizer,
    example: Examples,
    reply: Int[np.ndarray, " steps"],
) -> Explanation:
    """Reads out the attention with which a model writes the tokens of `reply` to one example."""
    batch, length = live_batch(example, model.reads), int((reply > EOS).sum())
    found = _compiled(model)(weights, batch, reply)
    attention, pointed = jax.tree.map(lambda x: np.asarray(x, float)[:length], found)
    attention = _by_channel(model, batch, attention)
    quoted = quoted_unknowns(reply, example, tokenizer)
    words, pieces = _words(tokenizer.spell(reply[:length], quoted))
    mean = pieces / pieces.sum(1, keepdims=True)  # over the pieces of each word of the reply
    on_tokens, unknown = _on_tokens(example, attention), unknown_texts(example, tokenizer)

    def excerpt(kind: Any, label: str, spelt: list[bytes], on: PieceWeights, total: Any) -> Excerpt:
        words, pieces = _words(spelt)
        return Excerpt(
            kind=kind,
            label=label,
            words=words,
            continues=[False, False],
            weights=(mean @ on @ pieces.T).round(4).tolist(),
            total=(mean @ (on.sum(1) if total is None else total)).round(4).tolist(),
        )

    def stretch(kind: str, label: str, places: range, total: Any = None) -> Excerpt:
        on = np.column_stack([on_tokens.get(n, np.zeros(length)) for n in places])
        ids, unknowns = example.tokens.values[places], filter(None, map(unknown.get, places))
        read = excerpt(kind, label, tokenizer.spell(ids, unknowns), on, total)
        return read | {"continues": _continues(example.tokens, places)}

    sources = []
    if model.reads_documents and example.document[0] != EMPTY:
        for places in _stretches(example.words_of_passages()):
            sources.append(stretch("passage", _passage_label(example, places), places))
    for age, places in reversed(list(enumerate(_stretches(example.words_of_turns())))):
        total = attention["turns"][:, age].sum(-1) if "turns" in attention else None
        label = f"{age + 1} turns back" if age else "Newest turn"
        sources.append(stretch("turn", label, places, total))
    if "topic_words" in attention:
        spelt = [b" " + piece.strip() for piece in tokenizer.spell(batch.topic_words[0])]
        sources.append(excerpt("topic", "Topic words", spelt, attention["topic_words"], None))
    return Explanation(
        reply=text_of(reply, example, tokenizer),
        words=words,
        pointed=None if pointed is None else (mean @ pointed).round(4).tolist(),
        pointed_label="" if pointed is None else model.pointer_label,
        sources=sources,
    )


def unexplained(reply: str) -> Explanation:
    """The explanation of a reply that the model did not write, such as a refusal."""
    return Explanation(reply=reply, words=[], pointed=None, pointed_label="", sources=[])


@lru_cache(maxsize=8)
def _compiled(model: DialogueModel) -> Any:
    def read_out(weights: PyTree, batch: Batch, ids: Int[Array, " steps"]) -> tuple:
        reply, variables = unpacked(ids[None] != PAD, ids[None]), {"params": weights}
        memory = model.apply(variables, batch, method="encode")
        prediction: Any = model.apply(variables, memory, shift_right(reply), method="teacher_force")
        return dict(prediction.attention), prediction.pointed_share(reply)

    return backend.jit(read_out)


def _by_channel(model: DialogueModel, batch: Batch, attention: dict) -> dict[str, np.ndarray]:
    """The model's weights on the cells of each channel. A whole turn may count as one cell."""
    channels = {name: attention[name] for name in model.reads if name in attention}
    if model.context:
        ends = np.cumsum([getattr(batch, name).length for name in model.context])
        channels |= zip(model.context, np.split(attention["context"], ends[:-1], 1), strict=True)
    if "turns" in channels:
        weights, turns = channels["turns"], batch.turns.grid.shape[1]
        channels["turns"] = weights.reshape(
            len(weights), turns, np.prod(weights.shape[1:]) // turns
        )
    return channels


def _on_tokens(example: Examples, channels: dict[str, np.ndarray]) -> dict[int, Any]:
    """The weights on each token of the example, by its place in the token array."""
    on_tokens: dict[int, Any] = {}
    for name in channels_in(channels):
        weights, (starts, lengths) = channels[name], (part[0] for part in example.spans(name))
        if name == "turns" and weights.shape[-1] == 1:
            continue  # a weight on a whole turn says nothing of its tokens
        by_sequence = weights.swapaxes(0, 1) if name == "turns" else weights[None]
        for spans, on_cells in zip(zip(starts, lengths, strict=True), by_sequence, strict=False):
            for token, on in zip(concatenated_ranges(*spans).tolist(), on_cells.T, strict=False):
                on_tokens[token] = on_tokens.get(token, 0) + on
    return on_tokens


def _stretches(spans: Spans) -> list[range]:
    """The places in the token array of each span that holds tokens, with neighbours joined."""
    stretches: list[range] = []
    for start, length in zip(*(part.ravel().tolist() for part in spans), strict=True):
        if stretches and stretches[-1].stop == start:
            stretches[-1] = range(stretches[-1].start, start + length)
        elif length:
            stretches.append(range(start, start + length))
    return stretches


def _passage_label(example: Examples, places: range) -> str:
    """Says how far into its document a passage starts, unless it is the whole document."""
    first, end = example.tokens.offsets[example.document[0] : example.document[0] + 2]
    size = end - first - 1  # the last token is EOS
    where = f"Document, {(places.start - first) / size:.0%} of the way in"
    return "Document" if len(places) == size else where


def _continues(texts: Ragged, places: range) -> list[bool]:
    """Whether the text that holds a stretch of tokens has others before it, and after it."""
    number = np.searchsorted(texts.offsets, places.start, side="right")
    first, end = texts.offsets[number - 1 : number + 1].tolist()
    return [first < places.start, places.stop < end - 1]  # the last is EOS


def _words(pieces: list[bytes]) -> tuple[list[str], Float[np.ndarray, "words pieces"]]:
    """The words that pieces spell, and which pieces make each. A piece may be a single byte."""
    decode, words, owners = codecs.getincrementaldecoder("utf-8")("replace").decode, [""], []
    for piece in pieces:
        is_break = piece[:1].isspace() or words[-1][-1:] >= _UNSPACED
        words += [""] * bool(is_break and words[-1].strip())
        words[-1] += decode(piece)
        owners.append(len(words) - 1)
    words = words if pieces else []
    return words, (np.arange(len(words))[:, None] == owners).astype(float)
