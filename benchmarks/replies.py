"""Times the greedy replies of a pretrained `transformer` run beside CTranslate2 on its weights.

Our single replies go through the server, and our batches through Python, both from text. The peer
is given the token ids that our model reads.
"""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import httpx
import numpy as np

import dialogue_jax
from benchmarks.ctranslate2_baseline import Baseline
from benchmarks.serving import served
from benchmarks.workloads import ids_of
from dialogue_jax.evaluation.tables import format_table

BATCH = 32


def timed[T](work: Callable[[], T]) -> tuple[float, T]:
    started, result = time.perf_counter(), work()
    return time.perf_counter() - started, result


def contest(ours: Callable[[], list], theirs: Callable[[], list], rounds: int) -> list[str]:
    """The rate of each side, the ratio with its range, and the share of replies that are equal."""
    results = [(timed(ours), timed(theirs)) for _ in range(rounds)]
    (_, our_replies), (_, their_replies) = results[-1]
    seconds = [(a, b) for (a, _), (b, _) in results]
    ratios = [b / a for a, b in seconds]
    return [
        *(f"{len(our_replies) / median(side):.1f}" for side in zip(*seconds, strict=True)),
        f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{np.mean(np.array(our_replies) == np.array(their_replies)):.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir")
    parser.add_argument("requests", type=Path, help="as `dialogue-jax data --export` writes them")
    parser.add_argument("--single", type=int, default=32, help="how many replies, one at a time")
    parser.add_argument("--batches", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    responder = dialogue_jax.load(args.workdir)
    records = list(map(json.loads, args.requests.read_text().splitlines()))

    def sample(count: int) -> list[dict]:
        places = np.linspace(0, len(records) - 1, count, dtype=int)
        return [{"messages": records[n]["messages"]} for n in places]

    def peer(requests: list[dict], batch_size: int) -> Callable[[], list[str]]:
        examples = responder.requests(requests)
        each = [examples[[row]] for row in range(len(examples))]
        inputs = [ids_of(example, "document", "dialogue") for example in each]
        return lambda: [
            responder.text(np.array(ids), example)
            for ids, example in zip(baseline.replies(inputs, batch_size), each, strict=True)
        ]

    def through_server() -> list[str]:
        answers = (client.post("/v1/chat/completions", json=x).json() for x in singles)
        return [answer["choices"][0]["message"]["content"] for answer in answers]

    def in_batches() -> list[str]:
        return responder.replies(many, temperature=0, batch_size=BATCH)

    singles, many = sample(args.single), sample(args.batches * BATCH)
    rows = [["", "replies/s", "CTranslate2", "ratio", "same replies"]]
    with tempfile.TemporaryDirectory() as folder:
        baseline = Baseline(responder, Path(folder))
    with (
        served(args.workdir, "--temperature=0") as (address, _),
        httpx.Client(base_url=address, timeout=None) as client,
    ):
        # The server compiles tighter shapes as it goes, so it is warm when it stops gaining.
        passes = (timed(through_server)[0] for _ in itertools.count())
        next(now for before, now in itertools.pairwise(passes) if now > 0.9 * before)
        rows.append(["one reply", *contest(through_server, peer(singles, 1), args.rounds)])
    in_batches()
    rows.append([f"batches of {BATCH}", *contest(in_batches, peer(many, BATCH), args.rounds)])
    print(format_table(rows))


if __name__ == "__main__":
    main()
