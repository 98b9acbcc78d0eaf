"""Times both papers' models and a T5 beside their peers, on the accelerator at hand.

Compiling is most of the wait, so all sides warm up at once. Then they are timed one at a time.
"""

import contextlib
import tempfile
from pathlib import Path

from benchmarks.compare import Contest, options
from benchmarks.table import HEADER, costs, rates
from dialogue_jax.evaluation.tables import format_table

WORK = {"bctce": ("train", "decode"), "hat": ("train", "decode"), "t5": ("train",)}


def main() -> None:
    parser = options(__doc__)
    parser.set_defaults(length=4, variants=["bfloat16"])
    args, rows = parser.parse_args(), [HEADER]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        contests = [Contest(name, args, Path(folder)) for name in WORK if name in args.models]
        pairs = {
            (contest, work): (
                stack.enter_context(contest.ours(contest.name, work)),
                stack.enter_context(contest.theirs(args.variants[0], work)),
            )
            for contest in contests
            for work in WORK[contest.name]
            if work in args.work
        }
        facts = {side: side.facts for pair in pairs.values() for side in pair}
        for (contest, work), (ours, theirs) in pairs.items():
            rounds = [(ours.time(), theirs.time()) for _ in range(args.rounds)]
            measured = rates(rounds) + costs(rounds, facts[ours], contest.sizes["matrix_rate"])
            rows.append([f"{contest.name} {work} / PyTorch {args.variants[0]}", *measured])
    print(contests[0].sizes["machine"], format_table(rows), sep="\n")


if __name__ == "__main__":
    main()
