"""What a prepared corpus looks like to a model."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from dialogue_jax.config import Config, settings_of
from dialogue_jax.evaluation.tables import format_table
from dialogue_jax.training.setup import prepare, training_plan
from input_pipeline.batching.plan import ONE_DEVICE, Plan
from input_pipeline.preparation.corpus import PreparedCorpus
from input_pipeline.preparation.preprocessor import Preprocessor
from input_pipeline.settings import DataSettings
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.split import EMPTY

_PERCENTILES = (50, 90, 99, 100)
_SAMPLED_STEPS = 100
_TOPICS_SHOWN = _WORDS_SHOWN = _SPEAKERS_SHOWN = 10


def survey(config: Config, show: int = 0) -> dict[str, Any]:
    """Prepares a corpus, and describes what a model will see of it.

    All but the counts and the speakers are of the training split.
    """
    settings = settings_of(config)
    corpus = PreparedCorpus(settings.data)
    report: dict[str, Any] = {
        "splits": {name: _counts(corpus, name) for name in corpus.splits},
        "speakers": _speakers(corpus),
    }
    if "train" not in corpus.splits:
        return report
    asked = settings.data
    settings, corpus, preprocessor, model = prepare(settings)
    prepared = {
        n: corpus.examples(n, preprocessor) for n, c in report["splits"].items() if c["examples"]
    }
    examples = prepared["train"]
    rows = np.random.default_rng(0).permutation(len(examples))[:show]
    return report | {
        "vocabulary": len(preprocessor.tokenizer),
        "with_document": 100 * float(np.mean(examples.document != EMPTY)),
        "lengths": _lengths(examples, asked),
        "padding": _padding(training_plan(examples, model, settings.train, ONE_DEVICE)),
        "topics": _topics(examples, preprocessor) if preprocessor.topics else None,
        "samples": [
            _sample(examples[[row]], preprocessor, (*model.reads, "reply")) for row in rows
        ],
    }


def _counts(corpus: PreparedCorpus, name: str) -> dict[str, int]:
    split = corpus.splits[name]
    examples = np.diff(np.searchsorted(split.reply_turns, split.conversations.offsets))
    counts = {"conversations": len(examples), "examples": int(examples.sum())}
    if name == "train" or "train" not in corpus.splits:
        return counts
    leaked = examples[corpus.leaked(name)]
    return counts | {"leaked_conversations": len(leaked), "leaked_examples": int(leaked.sum())}


def _speakers(corpus: PreparedCorpus) -> dict[str, int]:
    """How many examples each speaker gives, the most first. Unnamed speakers are under ""."""
    counts = Counter[str]()
    for split in corpus.splits.values():
        counts.update(split.examples_by_speaker)
    return dict(counts.most_common())


def _lengths(examples: Examples, asked: DataSettings) -> dict[str, dict[str, Any]]:
    """The lengths of turns, replies, histories and documents, each beside its limit.

    A limit that was not `asked` for was chosen from the data.
    """
    is_left_open = {
        "turn_tokens": not asked.turn_tokens,
        "reply_tokens": not (asked.reply_tokens or asked.turn_tokens),
    }
    split, limits, tokens = examples.split, examples.limits, examples.tokens.lengths - 1
    documents = examples.document[examples.document != EMPTY]
    histories = examples.turn - split.conversations.offsets[examples.conversation]
    measured = {
        "turn_tokens": (tokens[split.conversations.values], limits.turn_tokens),
        "reply_tokens": (tokens[examples.reply], examples.reply_tokens),
        "history_turns": (histories, limits.history_turns),
        "document_tokens": (tokens[documents], limits.document_tokens),
    }
    return {
        name: {
            "percentiles": {str(p): int(np.percentile(sizes, p)) for p in _PERCENTILES},
            "limit": limit,
            "from_data": is_left_open.get(name, False),
            "cut": 100 * float(np.mean(sizes > limit)),
        }
        for name, (sizes, limit) in measured.items()
        if len(sizes)
    }


def _padding(plan: Plan) -> dict[str, Any]:
    """The percentage of padding in what dense layers see, and in what attention sees."""
    steps = range(min(_SAMPLED_STEPS, plan.steps_per_epoch))
    batches = [batch for step in steps for batch in plan.lay_out(step)]
    texts = [getattr(batch, channel) for batch in batches for channel in plan.shapes[0].channels]
    real, packed, grid = np.sum([(t.real.sum(), t.ids.size, t.grid.size) for t in texts], axis=0)
    return {
        "shapes": len(plan.shapes),
        "packed": 100 - 100 * real / packed,
        "grid": 100 - 100 * real / grid,
    }


def _topics(examples: Examples, preprocessor: Preprocessor) -> list[dict[str, Any]]:
    """The topics that have examples, the most common first."""
    counts = np.bincount(examples.topic)
    return [
        {
            "topic": topic,
            "share": 100 * counts[topic] / len(examples),
            "words": [
                preprocessor.tokenizer.decode([piece]) for piece in examples.topic_pieces[topic]
            ],
        }
        for topic in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    ]


def _sample(
    example: Examples, preprocessor: Preprocessor, reads: tuple[str, ...]
) -> dict[str, list[str]]:
    """What each channel holds after cutting, the oldest turn first."""
    sample, decode = {}, preprocessor.tokenizer.decode
    for channel in reads:
        if channel == "topic_words":
            sample[channel] = [decode(example.topic_pieces[example.topic[0], :_WORDS_SHOWN])]
            continue
        spans = zip(*(part[0, ::-1].ravel() for part in example.spans(channel)), strict=True)
        texts = (decode(example.tokens.values[start : start + size]) for start, size in spans)
        sample[channel] = list(filter(None, texts))
    return sample


def format_survey(report: Mapping[str, Any]) -> str:
    columns = ("conversations", "examples", "leaked_conversations", "leaked_examples")
    counts = [
        [n, *(f"{c[key]:,}" for key in columns if key in c)] for n, c in report["splits"].items()
    ]
    blocks = [format_table([["Split", *(name.replace("_", " ") for name in columns)], *counts])]
    blocks.append(_whose_turns(report["speakers"]))
    if "lengths" not in report:
        return "\n\n".join([*blocks, "There is no training split to learn a vocabulary from."])
    blocks[-1] += f"\n{report['with_document']:.0f}% of the training examples have a document."
    lengths = [
        [name, *x["percentiles"].values(), x["limit"], f"{x['cut']:.1f}%"]
        + ["(limit chosen from the data)"] * x["from_data"]
        for name, x in report["lengths"].items()
    ]
    blocks.append(
        format_table([["Length", "median", "90%", "99%", "most", "limit", "cut"], *lengths])
    )
    blocks.append(
        "{:,} pieces. Batches have {shapes} shapes; padding is {packed:.0f}% of what dense layers "
        "see and {grid:.0f}% of what attention sees.".format(
            report["vocabulary"], **report["padding"]
        )
    )
    if topics := report["topics"]:
        lines = [f"{t['share']:5.1f}%  {' '.join(t['words'][:_WORDS_SHOWN])}" for t in topics]
        title = f"The examples fall on {len(topics)} topics. The most common:"
        blocks.append("\n".join([title, *lines[:_TOPICS_SHOWN]]))
    for sample in report["samples"]:
        blocks.append("\n".join(f"{name:>11}  {text}" for name in sample for text in sample[name]))
    return "\n\n".join(blocks)


def _whose_turns(speakers: Mapping[str, int]) -> str:
    def some(names: list[str]) -> str:
        more = len(names) - _SPEAKERS_SHOWN
        return ", ".join(names[:_SPEAKERS_SHOWN]) + f" and {more:,} more" * (more > 0)

    if not any(speakers):
        return "No speaker is named, so every turn but a conversation's first is an example."
    taken = [f"{name or 'unnamed'} ({count:,})" for name, count in speakers.items() if count]
    others = [name or "unnamed" for name, count in speakers.items() if not count]
    return (
        f"The examples are the turns of: {some(taken) or 'nobody'}."
        + f" Only history: {some(others)}." * bool(others)
        + " Choose others with --config.data.speaker."
    )
