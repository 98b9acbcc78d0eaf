"""Loads a server with one client and with many, and watches its memory."""

import argparse
import asyncio
import contextlib
import itertools
import re
import subprocess
import sys
import time
from collections.abc import Iterator

import aiohttp

import dialogue_jax
from input_pipeline.preparation.corpus import PreparedCorpus

CLIENTS = 32


@contextlib.contextmanager
def served(workdir: str, *options: str) -> Iterator[tuple[str, int]]:
    """Runs `dialogue-jax serve`, and gives its address and its process id."""
    command = [sys.executable, "-m", "dialogue_jax", "serve", f"--workdir={workdir}", "--port=0"]
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"http://\S+", line) for line in server.stderr)
            yield next(filter(None, found))[0], server.pid
        finally:
            server.terminate()


def requests_of(workdir: str, count: int) -> list[dict]:
    """A request from each of so many test conversations, cut at every depth in turn."""
    split = PreparedCorpus(dialogue_jax.load(workdir).settings.data).split("test")
    conversations = itertools.islice(itertools.cycle(split.transcripts()), count)
    histories = (turns[: 1 + n % max(len(turns) - 1, 1)] for n, turns in enumerate(conversations))
    roles = ("user", "assistant")
    return [
        {"messages": [{"role": roles[n % 2], "content": text} for n, text in enumerate(turns)]}
        for turns in histories
    ]


async def replies(address: str, requests: list[dict], clients: int) -> tuple[list[str], float]:
    """The server's reply to each request, and how many came a second."""
    queue, answers, started = iter(enumerate(requests)), {}, time.perf_counter()

    async def client(session: aiohttp.ClientSession) -> None:
        for number, request in queue:
            async with session.post(f"{address}/v1/chat/completions", json=request) as response:
                answers[number] = (await response.json())["choices"][0]["message"]["content"]

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return [answers[n] for n in sorted(answers)], len(requests) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir")
    parser.add_argument("--requests", type=int, default=10_000)
    args = parser.parse_args()
    requests = requests_of(args.workdir, 1000)
    with served(args.workdir) as (address, pid):
        alone, rate = asyncio.run(replies(address, requests[:300], 1))
        print(f"1 client: {rate:.0f} replies/s")
        for done in range(1000, args.requests + 1, 1000):
            together, many = asyncio.run(replies(address, requests, CLIENTS))
            same = sum(a == b for a, b in zip(alone, together, strict=False))
            memory = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)]))
            print(
                f"{CLIENTS} clients, {done} done: {many:.0f} replies/s, {many / rate:.1f}x, "
                f"{same} of {len(alone)} as alone, {memory / 1024:.0f} MB"
            )


if __name__ == "__main__":
    main()
