"""The table of rates that the benchmarks print."""

import sys
from statistics import median

HEADER = [
    "",
    "examples/s",
    "baseline",
    "ratio",
    "peak GB",
    "warm-up s",
    "of matrix rate",
    "padding",
    "input wait",
]
Round = tuple[dict, dict]  # what our side and the other one measured in a pass each
_PEAK_BYTES = 1 if sys.platform == "darwin" else 1024


def rates(rounds: list[Round]) -> list[str]:
    """The median rate of each side, and their ratio with its range."""
    by_round = [[x["examples"] / x["seconds"] for x in sides] for sides in rounds]
    ratios = [ours / theirs for ours, theirs in by_round]
    return [
        *(f"{median(side):.1f}" for side in zip(*by_round, strict=True)),
        f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
    ]


def costs(rounds: list[Round], facts: dict, matrix_rate: float) -> list[str]:
    """The columns that follow the rates, given the `facts` of our side's warm-up."""
    ours = [side for side, _ in rounds]
    seconds = median(x["seconds"] for x in ours)
    waits = [x["waited"] / x["seconds"] for x in ours if "waited" in x]
    return [
        " / ".join(f"{side['peak'] * _PEAK_BYTES / 1e9:.1f}" for side in rounds[-1]),
        f"{facts['warm_up']:.0f}",
        f"{facts['flops'] / seconds / matrix_rate:.0%} of {matrix_rate / 1e9:.0f} G"
        if "flops" in facts
        else "",
        f"{facts['padding']:.0%}" if "padding" in facts else "",
        f"{median(waits):.1%}" if waits else "",
    ]
