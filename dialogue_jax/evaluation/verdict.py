"""What an evaluation shows, in plain sentences. Each claim rests on a paired 95% interval."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dialogue_jax.metrics.tally import Scores

FEWEST_CONVERSATIONS = 10  # a bootstrap over fewer is far too sure of itself
_JUDGED = {  # each metric's name in a sentence, and the sign of a gain
    "bleu4": ("BLEU-4", 1),
    "chrf": ("chrF", 1),
    "f1": ("F1", 1),
    "perplexity": ("perplexity", -1),
}
_MARGIN = 5  # the points by which a habit must surely be worse than in the true replies
_FLOORS = {
    "echo": "echoing the last turn",
    "retrieval": "reusing the nearest training reply",
    "quote": "quoting a sentence of the document",
    "unigram": "guessing each piece by its frequency",
}
_REPETITIONS = {"looping": "repeat a phrase", "duplicated": "are the same as another"}


def verdict(result: Mapping[str, Any]) -> list[str]:
    """A few sentences on what an evaluation found, to stand above its tables."""
    paired = result["paired"]
    if paired["conversations"] < FEWEST_CONVERSATIONS:
        count = f"{paired['conversations']} of the {FEWEST_CONVERSATIONS} conversations"
        return [f"There is no verdict: this has only {count} that one needs.", *_cut(result["cut"])]
    gaps = paired["floors"]
    return [
        *(_against(floor, gaps[name]) for name, floor in _FLOORS.items() if name in gaps),
        *([_document_use(result)] if "quote" in gaps else []),
        *_cut(result["cut"]),
        *_repetition(**paired["habits"]),
        *_support(**paired["habits"]),
    ]


def _against(floor: str, gap: Scores) -> str:
    gains = {
        name: [sign * bound for bound in gap["intervals"][metric]]
        for metric, (name, sign) in _JUDGED.items()
        if metric in gap
    }
    wins = _listed([name for name, bounds in gains.items() if min(bounds) > 0])
    losses = _listed([name for name, bounds in gains.items() if max(bounds) < 0])
    if losses:
        though = f", though worse on {wins}" if wins else ""
        return f"{floor.capitalize()} does better than the model on {losses}{though}."
    if wins:
        return f"The model beats {floor} on {wins}."
    return f"The model is not clearly better or worse than {floor}."


def _document_use(result: Mapping[str, Any]) -> str:
    if result["reads_documents"] is False:
        return "The model does not read documents."
    if not (swap := result["document_use"]):
        return "Whether the model uses its document was not tested."
    after, before = swap["perplexity"], swap["perplexity"] - swap["rise"]
    change = f"with another, perplexity goes from {before:,.1f} to {after:,.1f}"
    if swap["intervals"]["rise"][0] > 0:
        return f"The model uses its document: {change}."
    return f"There is no sign that the model uses its document: {change}."


def _cut(share: float | None) -> Iterator[str]:
    if share:
        yield f"The length limit cuts {share:.1f}% of the replies."
    elif share is not None:
        yield "No reply is cut by the length limit."


def _repetition(model: Scores, true: Scores, difference: Scores) -> Iterator[str]:
    faults = [
        f"{model[name]:.0f}% {fault} ({true[name]:.0f}% of the true ones)"
        for name, fault in _REPETITIONS.items()
        if difference["intervals"][name][0] > _MARGIN
    ]
    if faults:
        yield f"The replies are repetitive: {_listed(faults)}."
    else:
        yield "The replies are not clearly more repetitive than the true ones."


def _support(model: Scores, true: Scores, difference: Scores) -> Iterator[str]:
    if "support" not in model:
        return
    is_worse = difference["intervals"]["support"][1] < -_MARGIN
    yield (
        f"The replies are {'' if is_worse else 'not clearly '}less supported than the true ones: "
        f"the document and turns have {model['support']:.0f}% of their content words, against "
        f"{true['support']:.0f}%. {model['contentless']:.0f}% have no content word."
    )


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
