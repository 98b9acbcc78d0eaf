"""A report's tables as Markdown and LaTeX, and all of its figures as CSV."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dialogue_jax.metrics.tally import difference, summarise
from dialogue_jax.reporting.systems import Comparison
from dialogue_jax.reporting.tables import Table, TableCell

Section = tuple[Comparison, Sequence[Table]]

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}
_COLUMNS = (
    *("subset", "kind", "system", "metric", "score", "low", "high", "seeds", "seed_deviation"),
    *("difference", "difference_low", "difference_high", "p", "comparable", "signature"),
)


def markdown(sections: Sequence[Section]) -> str:
    def cell(x: TableCell) -> str:
        text = f"**{_markdown(x.text)}**" if x.strong else _markdown(x.text)
        text += f" ± {x.deviation}" if x.deviation else ""
        return f"{text} ({x.detail})" if x.detail else text

    blocks = []
    for comparison, tables in sections:
        blocks += [f"# {_markdown(comparison.title)}", f"`{comparison.result['all']['signature']}`"]
        for table in tables:
            rows = [["", *table.header], [":--", *["--:"] * len(table.header)]]
            rows += [[_markdown(row.name), *map(cell, row.cells)] for row in table.rows]
            lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
            blocks += [f"## {_markdown(table.title)}", lines, table.note]
    return "\n\n".join(blocks) + "\n"


def latex(sections: Sequence[Section]) -> str:
    def cell(x: TableCell) -> str:
        text = rf"\textbf{{{_latex(x.text)}}}" if x.strong else _latex(x.text)
        text += rf" $\pm$ {x.deviation}" if x.deviation else ""
        return rf"\shortstack[r]{{{text} \\ \tiny {x.detail}}}" if x.detail else text

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for comparison, tables in sections:
        for table in tables:
            lines += [
                r"\begin{table*}",
                rf"\caption{{{_latex(f'{comparison.title}. {table.title}. {table.note}')}}}",
                r"\resizebox{\linewidth}{!}{%",
                rf"\begin{{tabular}}{{l{'r' * len(table.header)}}}",
                r"\toprule",
                line(["", *map(_latex, table.header)]),
                r"\midrule",
                *(line([_latex(row.name), *map(cell, row.cells)]) for row in table.rows),
                r"\bottomrule",
                r"\end{tabular}}",
                r"\end{table*}",
            ]
    return "\n".join(lines) + "\n"


def spreadsheet(comparisons: Sequence[Comparison]) -> str:
    """The scores as CSV, with a row for each system and metric."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    for comparison in comparisons:
        for subset in comparison.subsets:
            shared = {"subset": subset, "signature": comparison.result[subset]["signature"]}
            for record in _records(comparison, subset):
                # A folder's name must not be taken for a formula, number or date.
                guard = "" if record["system"][:1].isalpha() else "'"
                writer.writerow(shared | record | {"system": guard + record["system"]})
    return text.getvalue()


def _records(comparison: Comparison, subset: str) -> Iterator[dict[str, Any]]:
    def each(kind: str, system: str, scores: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        for metric, (low, high) in scores["intervals"].items():
            about = {"kind": kind, "system": system, "metric": metric}
            yield about | {"score": scores[metric], "low": low, "high": high}

    baseline = comparison.baseline_resamples(subset)
    for system in comparison.systems:
        samples, paper = system.resamples(subset), system.result["published"]
        gap = difference(samples, baseline)
        kind = "ours" if system in comparison.trained else "external"
        for record in each(kind, system.name, summarise(samples)):
            metric = record["metric"]
            record |= {
                "seeds": len(system.runs),
                "seed_deviation": system.deviation(subset, metric),
            }
            record["signature"] = system.result[subset]["signature"]
            if system.name != comparison.baseline and metric in gap:
                record["difference"], record["p"] = gap[metric], gap["p"][metric]
                record["difference_low"], record["difference_high"] = gap["intervals"][metric]
            yield record
        for metric, score in paper["scores"].items() if paper and subset == "all" else ():
            comparable = "no" if metric in paper["not_comparable"] else "roughly"
            about = {"kind": "published", "system": system.name, "metric": metric}
            yield about | {"score": score, "comparable": comparable, "signature": ""}
    for name, floor in comparison.result["floors"].items():
        yield from each("floor", name, floor[subset])


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![a-z])_", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))
