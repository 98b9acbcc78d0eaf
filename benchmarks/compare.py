"""Runs dialogue-jax and the PyTorch baseline in turn, and prints their rates side by side."""

import argparse
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from dialogue_jax import registry
from dialogue_jax.evaluation.tables import format_table

# Each paper's corpus, its file, and how many batches the baseline and we are timed on.
# Ours are drawn at random, so they need to be more than the baseline's even sample.
PAPERS = {
    "bctce": ("cmu_dog", "cmu_dog.tar.gz", 4, 6),
    "hat": ("dailydialog", "ijcnlp_dailydialog.zip", 12, 24),
}
WORK = {"train": ("train", 64), "decode": ("decode", 64), "reply": ("decode", 1)}
VARIANTS = {
    "bfloat16": ["--dtype=bfloat16"],
    "float32": ["--dtype=float32"],
    "bfloat16,compiled": ["--dtype=bfloat16", "--compile"],
    "float32,compiled": ["--dtype=float32", "--compile"],
}
# What dialogue-jax sets for itself, given to both sides.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "-1", "MALLOC_ARENA_MAX": "1"}
BASELINE = Path(__file__).with_name("torch_baseline.py")


def run(*command: object) -> dict:
    """The JSON that a command prints, and its peak memory."""
    words = [str(word) for word in command]
    print(" ".join(words), file=sys.stderr)
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=os.environ | ALLOCATOR) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"that command failed with status {status}")
    unit = 1 if sys.platform == "darwin" else 1024
    result = json.loads(output) | {"gigabytes": usage.ru_maxrss * unit / 1e9}
    if "examples_per_second" in result:
        print(f"  {result['examples_per_second']:.2f} examples/s", file=sys.stderr)
    return result


def compare(paper: str, work: str, args: argparse.Namespace, workload: Path) -> list[list[str]]:
    """Each chosen model of a paper, against the baseline of that paper's own model."""
    corpus, file, their_steps, our_steps = PAPERS[paper]
    task, batch = WORK[work]
    if batch == 1:
        their_steps = our_steps = 48
    their_steps, our_steps = (math.ceil(x * args.length) for x in (their_steps, our_steps))

    def ours(model: str, task: str) -> dict:
        config = f"{model}:{corpus}" + (",small" if args.small else "")
        source = f"--source={args.corpora / file if args.corpora else ''}"
        options = source, f"--batch={batch}", f"--steps={our_steps}"
        return run(sys.executable, "-m", "benchmarks.ours", config, task, workload, *options)

    def theirs(variant: str) -> dict:
        options = [f"--{key}={sizes[key]}" for key in ("width", "layers", "vocab")]
        options += [f"--batch={batch}", f"--steps={their_steps}", *VARIANTS[variant]]
        return run(args.torch_python, BASELINE, paper, task, workload, *options)

    # The first round finds the baseline's best variant. Speed drifts, so the sides alternate.
    sizes = ours(paper, "workload")
    tried = {v: theirs(v) for v in args.variants if "compiled" not in v or paper == "bctce"}
    best = max(tried, key=lambda variant: tried[variant]["examples_per_second"])
    baseline, results = [], {model: [] for model in models_of(paper) if model in args.models}
    for number in range(args.rounds):
        baseline.append(theirs(best) if number else tried[best])
        for model in results:
            results[model].append(ours(model, task))
    rows = [row(f"{model} {work}", rounds, baseline) for model, rounds in results.items()]
    return [row(f"PyTorch {paper} {work}, {best}", baseline, baseline), *rows]


def row(name: str, rounds: list[dict], baseline: list[dict]) -> list[str]:
    rates, theirs = ([x["examples_per_second"] for x in side] for side in (rounds, baseline))
    ratios = [new / old for new, old in zip(rates, theirs, strict=True)]
    return [
        name,
        f"{statistics.median(rates):.1f}",
        f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{max(x['gigabytes'] for x in rounds):.1f}",
        f"{rounds[0]['warm_up_seconds']:.0f}" if rounds is not baseline else "",
    ]


def models_of(paper: str) -> list[str]:
    return [name for name in registry.find(registry.PAPERS, paper).rows if "," not in name]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    models = [model for paper in PAPERS for model in models_of(paper)]
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--length", type=float, default=1, help="scales the batches in a round")
    parser.add_argument("--small", action="store_true", help="in place of the papers' sizes")
    parser.add_argument("--torch-python", default=sys.executable, help="one that has PyTorch")
    parser.add_argument(
        "--corpora",
        type=Path,
        default=os.environ.get("DIALOGUE_JAX_CORPORA"),
        help="a folder of the corpora's archives, in place of downloading them",
    )
    args = parser.parse_args()
    rows = [["", "examples/s", "ratio", "peak GB", "warm-up s"]]
    with tempfile.TemporaryDirectory() as folder:
        for paper, work in itertools.product(PAPERS, args.work):
            if set(models_of(paper)) & set(args.models):
                rows += compare(paper, work, args, Path(folder, "workload.jsonl"))
    print(format_table(rows))


if __name__ == "__main__":
    main()
