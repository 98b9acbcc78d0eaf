"""Scores as text for a terminal."""

import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dialogue_jax.metrics.tally import Scores

TITLES = {
    "perplexity": "Perplexity",
    "piece_perplexity": "  per piece",
    **{f"bleu{n}": f"BLEU-{n}" for n in (1, 2, 3, 4)},
    "chrf": "chrF",
    "meteor": "METEOR",
    "rouge2": "ROUGE-2",
    "rouge2_recall": "  recall",
    "rougeL": "ROUGE-L",
    "f1": "F1",
    "distinct1": "Distinct-1",
    "distinct2": "Distinct-2",
    "length": "Length",
    "support": "Support",
    "contentless": "  no content",
    "knowledge_f1": "Knowledge F1",
    "doc_bleu": "Doc_BLEU",
    "nw": "NW",
    "embedding_average": "Embedding Average",
    "vector_extrema": "Vector Extrema",
    "greedy_matching": "Greedy Matching",
}
DOC_BLEU_NOTE = "Doc_BLEU is kept for the paper's table: a string of stop words scores near 100."
_PAPER_NOTE = (
    "The paper's row is an indication: its words are not ours. * cannot be compared at all."
)
_BRIEF = ("perplexity", "bleu2", "bleu4", "chrf", "f1", "distinct2", "length", "support")
_SUBSETS = {
    "all": "All {:,} examples",
    "clean": "The {:,} clean examples",
    "seen_documents": "{:,} on seen documents",
    "unseen_documents": "{:,} on unseen documents",
}
_WIDTH = 100


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Aligns rows of cells as text: the first column to the left, the others to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in itertools.zip_longest(*cells, fillvalue="")]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    )


def format_scores(scores: Scores) -> str:
    rows = [[TITLES[m], _number(scores, m), _interval(scores, m)] for m in TITLES if m in scores]
    table = format_table([[f"{scores['examples']:,} replies", "score", "95% interval"], *rows])
    notes = [DOC_BLEU_NOTE] if "doc_bleu" in scores else []
    return "\n".join([table, "", *notes, scores["signature"]])


def format_evaluation(result: Mapping[str, Any], full: bool = False) -> str:
    """The verdict, the scores and a few replies. It fits one screen, unless it is `full`."""
    sentences = (textwrap.fill(x, _WIDTH, subsequent_indent="  ") for x in result["verdict"])
    subsets = _subsets(result)
    tables = [_every_metric(result, x) for x in subsets] if full else [_brief(result, subsets)]
    if full and result["controls"]:
        tables.append(_controls(result["controls"]))
    blocks = ["\n".join(sentences), *tables, "\n".join(_exchanges(result["shown"]))]
    return "\n\n".join([*blocks, "\n".join(_notes(result, full))])


def _subsets(result: Mapping[str, Any]) -> list[str]:
    """The subsets to show. The clean one is left out if it is empty or has every example."""
    is_part = 0 < result["clean"]["examples"] < result["all"]["examples"]
    return [name for name in _SUBSETS if name in result and (is_part or name != "clean")]


def _title(result: Mapping[str, Any], subset: str) -> str:
    return _SUBSETS[subset].format(result[subset]["examples"])


def _brief(result: Mapping[str, Any], subsets: Sequence[str]) -> str:
    """The model and the floors on the subset of the verdict, and then the model on the others."""
    main = "clean" if "clean" in subsets else "all"
    metrics = [metric for metric in _BRIEF if metric in result[main]]

    def row(name: str, scores: Scores) -> list[str]:
        return [name, *(_number(scores, metric) for metric in metrics)]

    bounds = map(result[main]["intervals"].get, metrics)
    rows = [
        [_title(result, main), *map(TITLES.__getitem__, metrics)],
        row("  " + _line(result["model"], 22), result[main]),
        ["    95% interval", *(f"±{format_number((high - low) / 2)}" for low, high in bounds)],
        *(row(f"  {name}", floor[main]) for name, floor in result["floors"].items()),
        *(row(_title(result, subset), result[subset]) for subset in subsets if subset != main),
    ]
    if paper := result["published"]:
        rows.append(["The paper", *(_published(paper, metric) for metric in metrics)])
    return format_table(rows)


def _every_metric(result: Mapping[str, Any], subset: str) -> str:
    ours, floors = result[subset], {name: floor[subset] for name, floor in result["floors"].items()}
    paper = result["published"] if subset == "all" else None
    header = [_title(result, subset), result["model"], "95% interval", *floors]
    rows = [[*header, "paper"] if paper else header]
    for metric in (metric for metric in TITLES if metric in ours):
        beside = [_number(floor, metric) for floor in floors.values()]
        beside += [_published(paper, metric)] if paper else []
        rows.append([TITLES[metric], _number(ours, metric), _interval(ours, metric), *beside])
    return format_table(rows)


def _controls(controls: Mapping[str, Any]) -> str:
    rows = [["Control", "perplexity", "rise", "95% interval"]]
    for name, control in controls.items():
        figures = (_number(control["all"], metric) for metric in ("perplexity", "rise"))
        rows.append([name.replace("_", " "), *figures, _interval(control["all"], "rise")])
    return format_table(rows)


def _exchanges(shown: Mapping[str, Sequence[Mapping[str, str]]]) -> Iterator[str]:
    for kind, exchanges in shown.items():
        for exchange in exchanges:
            for label, (part, text) in zip((kind, "", ""), exchange.items(), strict=True):
                yield _line(f"{label.capitalize():8} {part:10} {' '.join(text.split())}", _WIDTH)


def _notes(result: Mapping[str, Any], full: bool) -> Iterator[str]:
    if not result["leakage_is_known"]:
        yield "Without all the data that the model was trained on, there is no clean subset."
    elif not result["clean"]["examples"]:
        yield "All of these conversations resemble one in the training data, so the scores flatter."
    if result["published"]:
        yield _PAPER_NOTE
    if full and "doc_bleu" in result["all"]:
        yield DOC_BLEU_NOTE
    more = "" if full else "--full shows every metric."
    if "step" in result:
        more = (
            "The {checkpoint} checkpoint, of step {step:,}, in {precision}. ".format(**result)
            + more
        )
    if more:
        yield more.strip()
    yield result["all"]["signature"]
    if result["folder"]:
        yield f"Replies and scores are in {result['folder']}"


def _line(text: str, width: int) -> str:
    """The start of a text, with nothing in it that a terminal would take for a command."""
    shown = "".join(x if x.isprintable() else " " for x in text[:width])
    return shown.rstrip() if len(text) <= width else shown[:-1] + "…"


def _published(paper: Mapping[str, Any], metric: str) -> str:
    return _number(paper["scores"], metric) + "*" * (metric in paper["not_comparable"])


def _number(scores: Mapping[str, float], metric: str) -> str:
    return format_number(scores[metric]) if metric in scores else ""


def _interval(scores: Scores, metric: str) -> str:
    return " to ".join(map(format_number, scores["intervals"][metric]))


def format_number(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1e6 else f"{value:.2e}"
