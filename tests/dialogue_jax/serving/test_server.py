import asyncio
import json
import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import openai
import pytest
from openai.types.chat import ChatCompletion

from dialogue_jax.config import settings_of
from dialogue_jax.serving import guard
from dialogue_jax.serving.batcher import Batcher
from dialogue_jax.serving.chat_completions import ChatRequest
from dialogue_jax.serving.engine import Engine
from tests import runs, support
from tests.dialogue_jax.serving.conftest import ASKING, serving

BODY = json.dumps({"messages": ASKING})
HEAD = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(BODY)}"
RAW = f"{HEAD}\r\n\r\n{BODY}".encode()


def sending(port, data):
    """A connection on which these bytes have been sent."""
    connection = socket.create_connection(("127.0.0.1", int(port)))
    connection.sendall(data)
    return connection


def ask(client, messages=ASKING, **options):
    return client.chat.completions.create(model="bctce", messages=messages, **options)


def said(completion):
    return completion.choices[0].message.content, completion.choices[0].finish_reason


def test_the_official_client_holds_a_conversation_streamed_and_not(client):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("bctce").id]
    first = ask(client, ASKING[:2])
    assert said(first) == ("Fine.", "stop")
    messages = [*ASKING[:2], first.choices[0].message, ASKING[3]]
    *chunks, last = ask(client, messages, stream=True, stream_options={"include_usage": True})
    assert [x.choices[0].delta.content for x in chunks] == ["", "It", " is", " tiger.", None]
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert last.usage.prompt_tokens > first.usage.prompt_tokens > last.usage.completion_tokens > 0


@pytest.fixture(scope="module")
def wordy(responders):
    """A client of a server whose replies have at least 30 tokens."""
    model = responders("bctce")
    model = replace(model, settings=settings_of(model.settings, {"decode.min_length": 30}))
    with (
        serving(model, "bctce") as address,
        openai.OpenAI(base_url=f"{address}/v1", api_key="none", max_retries=0) as client,
    ):
        yield client


@pytest.mark.parametrize("options", [{}, {"max_tokens": 9}, {"stop": "tiger"}], ids=str)
def test_a_stream_says_just_what_the_whole_reply_does(wordy, options):
    chunks = ask(wordy, stream=True, **options)
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert streamed == said(ask(wordy, **options))[0]


def test_words_come_before_the_reply_is_finished_and_a_later_failure_is_told(wordy, monkeypatch):
    heard = threading.Semaphore(0)
    monkeypatch.setattr(Engine, "_complete", lambda *_: (heard.acquire(timeout=30), 1 / 0))
    chunks = ask(wordy, stream=True)
    assert next(filter(None, (chunk.choices[0].delta.content for chunk in chunks)))
    heard.release()
    with pytest.raises(openai.APIError, match="the server failed"):
        list(chunks)
    events = wordy.responses.create(model="bctce", input="Which word?", stream=True)
    heard.release()
    assert list(events)[-1].response.error.code == "server_error"


def test_null_stands_for_any_option_and_for_an_assistants_silence(client):
    nulls = dict.fromkeys(ChatRequest.model_fields.keys() - {"messages", "stream"})
    nulls["stream_options"] = {"include_usage": None}
    for silent in ({"role": "assistant", "content": None}, {"role": "assistant"}):
        chunks = list(ask(client, [silent, *ASKING], stream=True, **nulls))
        assert "".join(x.choices[0].delta.content or "" for x in chunks) == "It is tiger."
    with pytest.raises(openai.BadRequestError, match="needs text"):
        ask(client, [{"role": "user", "content": None}])


def test_a_completion_carries_its_sources_streamed_and_not(client):
    with client.chat.completions.stream(model="bctce", messages=ASKING) as stream:
        streamed = stream.get_final_completion()
    whole = ChatCompletion.model_validate(ask(client).to_dict())
    for completion in (whole, streamed):
        message = completion.choices[0].message
        assert message.sources == [{"text": "Word: tiger.", "document": None}]
        assert (message.content, message.unsupported, message.declined) == (
            "It is tiger.",
            [],
            False,
        )


def test_a_system_message_counts_wherever_it_stands(client):
    assert said(ask(client, [*ASKING[1:], ASKING[0]]))[0] == "It is tiger."


def test_limits_and_stop_strings_end_a_reply(client):
    assert said(ask(client, stop=["tiger", "zebra"])) == ("It is ", "stop")
    short = ask(client, max_completion_tokens=2)
    assert "It is tiger.".startswith(said(short)[0])
    assert (said(short)[1], short.usage.completion_tokens) == ("length", 2)


def test_samples_vary_unless_they_have_a_seed(client):
    with ThreadPoolExecutor(4) as pool:
        seeded = pool.map(lambda _: said(ask(client, temperature=2, seed=-1)), range(4))
    assert len(set(seeded)) == 1
    assert len({said(ask(client, temperature=2)) for _ in range(8)}) > 1


def test_concurrent_clients_get_the_replies_that_they_would_alone(served, responders):
    requests = [{"turns": x["turns"][:-1]} for x in support.conversations(32, seed=3)]
    alone = [responders("hat").reply(**request) for request in requests]

    def reply(request):
        roles = ("user", "assistant")
        messages = [{"role": roles[n % 2], "content": x} for n, x in enumerate(request["turns"])]
        return said(ask(client, messages))[0]

    client = openai.OpenAI(base_url=f"{served('hat')}/v1", api_key="none")
    with client, ThreadPoolExecutor(32) as pool:
        assert list(pool.map(reply, requests)) == alone
    assert len(set(alone)) > 1


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "Invalid JSON"),
        (b"\xff\xfe", 400, "Invalid JSON"),
        (b'{"messages": ' + b"[" * 100_000, 400, "recursion"),
        (b" " * (guard.MAX_BODY_BYTES + 1), 413, "over the limit"),
        ({"messages": []}, 400, "at least 1"),
        ({"messages": ASKING[:1]}, 400, "no turns"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, 400, "Invalid JSON"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "than text"),
        ({"messages": ASKING, "temperature": -1}, 400, "temperature"),
        ({"messages": ASKING, "n": 2}, 400, "n: "),
        ({"messages": ASKING, "tools": [{}]}, 400, "tools"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_the_protocols_error(address, client, body, status, cause):
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = httpx.post(f"{address}/v1/chat/completions", content=content)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]
    assert said(ask(client))[0] == "It is tiger."


def test_a_full_queue_refuses_and_abandoned_requests_leave_it(address, client, monkeypatch):
    busy, release, work = threading.Event(), threading.Event(), Engine.__call__
    monkeypatch.setattr(guard, "MAX_OPEN_REQUESTS", 2)
    monkeypatch.setattr(Engine, "__call__", lambda *x: (busy.set(), release.wait(), work(*x))[2])

    def wait_for_status(status):
        url = f"{address}/v1/chat/completions"
        assert any(httpx.post(url, content="{").status_code == status for _ in range(500))

    port = httpx.URL(address).port
    with sending(port, RAW):
        assert busy.wait(runs.PATIENCE)
        with sending(port, RAW[:-9]):
            wait_for_status(429)
            assert httpx.get(f"{address}/health").json() == {"status": "ok"}
    monkeypatch.setattr(guard, "MAX_OPEN_REQUESTS", 1)
    wait_for_status(400)
    release.set()
    assert said(ask(client))[0] == "It is tiger."


def test_waiting_items_of_one_kind_share_a_batch_and_a_failure_stays_in_its_own():
    batches = []

    def work(items):
        batches.append(items)
        return [12 // item for item in items]

    async def submit():
        batcher = Batcher(work, capacity=lambda _: 2)
        results = [batcher.submit(n, kind=n == 0) for n in (1, 0, 2, 3, 4)]
        results.pop(2).cancel()
        return await asyncio.gather(*results, return_exceptions=True)

    first, failed, *rest = asyncio.run(submit())
    assert batches == [[1, 3], [0], [4]]
    assert (first, type(failed), rest) == (12, ZeroDivisionError, [4, 3])


def test_other_sites_and_hosts_need_a_key(served, address):
    for headers in ({"Origin": "http://other.example"}, {"Host": "other.example"}):
        assert httpx.get(f"{address}/v1/models", headers=headers).status_code == 403
    locked = f"{served('bctce', 'sesame')}/v1"
    with openai.OpenAI(base_url=locked, api_key="wrong") as client:
        with pytest.raises(openai.AuthenticationError):
            ask(client)
        assert said(ask(client.with_options(api_key="sesame")))[0] == "It is tiger."


def test_the_command_binds_beyond_loopback_only_with_a_key(trained, cli, monkeypatch):
    monkeypatch.delenv("DIALOGUE_JAX_API_KEY", raising=False)
    for host in ("0.0.0.0", ""):
        status, _, errors = cli("serve", "--workdir=absent", f"--host={host}")
        assert status == 1
        assert "needs an API key" in errors


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_signal_lets_open_requests_finish_and_ends_the_command_in_silence(trained, stop):
    with runs.started(["serve", f"--workdir={trained('bctce')}", "--port=0"]) as running:
        found = (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in running[0].stderr)
        address, port = next(filter(None, found)).group(0, 1)
        with sending(port, RAW[:-9]) as slow, sending(port, RAW[:-9]) as stalled:
            assert httpx.get(f"{address}/health", timeout=runs.PATIENCE).status_code == 200
            running[0].send_signal(stop)
            slow.sendall(RAW[-9:])
            assert b"It is tiger." in slow.makefile("rb").read()
            assert stalled.makefile("rb").read().startswith(b"HTTP/1.1 503")
        assert runs.outcomes(running) == [("", "", -stop)]
