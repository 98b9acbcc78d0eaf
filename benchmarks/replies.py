"""Times the greedy replies of a pretrained `transformer` run beside CTranslate2 on its weights.

Our single replies go through the server, and our batches through Python, both from text. The peer
is given the token ids that our model reads.
"""

import json
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
import numpy as np

import dialogue_jax
from benchmarks.ctranslate2_baseline import Baseline
from benchmarks.serving import served
from benchmarks.table import rates
from benchmarks.workloads import ids_of

_SINGLE_REPLIES, _BATCHES, _BATCH_SIZE = 48, 4, 32
_WARMING_REPLIES = 48
Work = Callable[[], list[str]]


def timed(work: Work) -> dict:
    started, replies = time.perf_counter(), work()
    return {"seconds": time.perf_counter() - started, "examples": len(replies), "replies": replies}


def warm_up(server: Work) -> None:
    """Repeats the requests until the server has compiled its tighter shapes, and stops gaining."""
    replies, before = 0, math.inf
    while (now := timed(server))["seconds"] < 0.9 * before or replies < _WARMING_REPLIES:
        replies, before = replies + now["examples"], now["seconds"]


def row(name: str, ours: Work, theirs: Work, count: int) -> list[str]:
    """The rates of both sides, under a name that tells how many of their replies are equal."""
    rounds = [(timed(ours), timed(theirs)) for _ in range(count)]
    same = np.equal(*(side["replies"] for side in rounds[-1]))
    return [f"t5 {name} / CTranslate2 ({same.sum()} of {len(same)} equal)", *rates(rounds)]


def beside_ctranslate2(run: str, length: float, rounds: int, folder: Path) -> Iterator[list[str]]:
    """A row for single replies and one for batches, to requests from the run's validation split."""
    responder, exported = dialogue_jax.load(run), folder / "requests.jsonl"
    dialogue_jax.export_requests(responder.settings, exported, "valid")
    records = list(map(json.loads, exported.read_text().splitlines()))

    def sample(count: int) -> list[dict]:
        places = np.linspace(0, len(records) - 1, count, dtype=int)
        return [{"messages": records[n]["messages"]} for n in places]

    def peer(requests: list[dict], batch_size: int) -> Work:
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
        return responder.replies(many, temperature=0, batch_size=_BATCH_SIZE)

    singles = sample(math.ceil(length * _SINGLE_REPLIES))
    # One batch alone would be laid out as live requests are.
    many = sample(max(math.ceil(length * _BATCHES), 2) * _BATCH_SIZE)
    baseline = Baseline(responder, folder)
    with (
        served(run, "--temperature=0") as (address, _),
        httpx.Client(base_url=address, timeout=None) as client,
    ):
        warm_up(through_server)
        yield row("reply", through_server, peer(singles, 1), rounds)
    in_batches()
    yield row("decode", in_batches, peer(many, _BATCH_SIZE), rounds)
