"""Runs dialogue-jax and the PyTorch baseline in turn, and prints their rates side by side."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from dialogue_jax.evaluation.tables import format_table

# Each model's config, its corpus's file, and how many batches the baseline and we are timed on.
# Ours are drawn at random, so they need to be more than the baseline's even sample.
MODELS = {
    "bctce": ("bctce:cmu_dog", "cmu_dog.tar.gz", 4, 6),
    "hat": ("hat:dailydialog", "ijcnlp_dailydialog.zip", 8, 24),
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


def compare(model: str, work: str, args: argparse.Namespace, workload: Path) -> list[str]:
    config, file, their_steps, our_steps = MODELS[model]
    (task, batch), config = WORK[work], config + (",small" if args.small else "")
    source = f"--source={args.corpora / file if args.corpora else ''}"
    ours = [sys.executable, "-m", "benchmarks.ours", config]
    sizes = run(*ours, "workload", workload, source)
    if batch == 1:
        their_steps = our_steps = 48
    ours += [task, workload, source, f"--batch={batch}", f"--steps={our_steps}"]
    theirs = [args.torch_python, BASELINE, model, task, workload, f"--batch={batch}"]
    theirs += [
        f"--steps={their_steps}",
        *(f"--{k}={sizes[k]}" for k in ("width", "layers", "vocab")),
    ]

    # The first round finds the baseline's best variant. Speed drifts, so the sides alternate.
    variants = [v for v in args.variants if "compiled" not in v or model == "bctce"]
    tried = {variant: run(*theirs, *VARIANTS[variant]) for variant in variants}
    best = max(tried, key=lambda variant: tried[variant]["examples_per_second"])
    pairs = [(tried[best], run(*ours))]
    pairs += [(run(*theirs, *VARIANTS[best]), run(*ours)) for _ in range(args.rounds - 1)]

    rates = [[result["examples_per_second"] for result in pair] for pair in pairs]
    ratios = [new / old for old, new in rates]
    return [
        f"{model} {work}",
        best,
        *(f"{statistics.median(side):.1f}" for side in zip(*rates, strict=True)),
        f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        *(f"{max(r['gigabytes'] for r in side):.1f}" for side in zip(*pairs, strict=True)),
        f"{pairs[0][1]['warm_up_seconds']:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--small", action="store_true", help="in place of the papers' sizes")
    parser.add_argument("--torch-python", default=sys.executable, help="one that has PyTorch")
    parser.add_argument(
        "--corpora",
        type=Path,
        default=os.environ.get("DIALOGUE_JAX_CORPORA"),
        help="a folder of the corpora's archives, in place of downloading them",
    )
    args = parser.parse_args()
    header = [
        "Examples a second",
        "variant",
        "PyTorch",
        "ours",
        "ratio",
        "their GB",
        "our GB",
        "warm-up s",
    ]
    with tempfile.TemporaryDirectory() as folder:
        workload = Path(folder, "workload.jsonl")
        rows = [compare(model, work, args, workload) for model in args.models for work in args.work]
    print(format_table([header, *rows]))


if __name__ == "__main__":
    main()
