"""An explanation as a figure for a paper."""

import numpy as np
from matplotlib.figure import Figure

from dialogue_jax.replying.explanation import Explanation
from input_pipeline.errors import require

_CELL_INCHES, _FAINTEST = 0.22, 0.01
_TEXT = {"fontsize": 8, "parse_math": False, "usetex": False}  # users' dollars are not mathematics


def attention_figure(explanation: Explanation, words: int = 40) -> Figure:
    """Draws an explanation as a heat map, with a row for each word of the reply.

    Its columns are the `words` that the reply weighed most.
    """
    sources, pointed, rows = explanation["sources"], explanation["pointed"], explanation["words"]
    require(rows and words > 0, "there is nothing to draw")
    peaks = [np.max(source["weights"], axis=0) for source in sources]
    least = max(np.sort(np.concatenate(peaks))[-words:][0], _FAINTEST)
    panels = []
    for source, peak in zip(sources, peaks, strict=True):
        kept = np.flatnonzero(peak >= least)
        names, weights = np.array(source["words"])[kept], np.array(source["weights"])[:, kept]
        if len(kept):
            panels.append((source["label"], names.tolist(), weights))
        elif source["kind"] == "turn":
            panels.append((source["label"], ["(all)"], np.c_[source["total"]]))
    if pointed:
        panels.append(("", [explanation["pointed_label"]], np.c_[pointed]))

    widths = [len(names) for _, names, _ in panels]
    size = _CELL_INCHES * (sum(widths) + len(widths)) + 2, _CELL_INCHES * len(rows) + 2.2
    figure = Figure(figsize=size, layout="constrained")
    (axes,) = figure.subplots(1, len(panels), sharey=True, width_ratios=widths, squeeze=False)
    for axis, (label, names, weights) in zip(axes, panels, strict=True):
        image = axis.imshow(weights, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axis.set_xticks(range(len(names)), map(str.strip, names), rotation=90, **_TEXT)
        axis.set_title(label, rotation=0 if 3 * len(names) > len(label) else 90, **_TEXT)
        axis.tick_params(length=0)
    axes[0].set_yticks(range(len(rows)), map(str.strip, rows), **_TEXT)
    figure.colorbar(image, ax=axes, pad=0.01).ax.tick_params(labelsize=8)
    return figure
