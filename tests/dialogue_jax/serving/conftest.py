import contextlib
import threading

import openai
import pytest
import uvicorn

import dialogue_jax
from dialogue_jax.serving.app import create_app
from tests import runs

ASKING = [
    {"role": "system", "content": "Word: tiger."},
    {"role": "user", "content": "I like apple river stone cloud bread glass"},
    {"role": "assistant", "content": "Fine."},
    {"role": "user", "content": [{"type": "text", "text": "Which word?"}]},
]
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>"
OFF_TOPIC = "Who won the football match?"


@contextlib.contextmanager
def serving(responder, name, api_key=None):
    """Gives the address of a server in this process."""
    app, port = create_app(responder, name, api_key), runs.free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    runs.wait_until(lambda: server.started or not thread.is_alive(), [])
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True


@pytest.fixture(scope="session")
def articles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("articles")
    (folder / "tiger.md").write_text("Word: **tiger**.")
    (folder / "refunds.txt").write_text("How long do refunds take?\nRefunds take a week.")
    (folder / "<b>markup.txt").write_text(MARKUP)
    return folder


@pytest.fixture(scope="session")
def responders(trained):
    def load(model, document=None):
        overrides = {"precision": "float32"}
        return dialogue_jax.load(trained(model), overrides=overrides, document=document)

    return load


@pytest.fixture(scope="session")
def served(responders):
    """Gives the address of a server for "bctce" or "hat", in this process."""
    addresses = {}

    def address(model, api_key=None, document=None):
        if (model, api_key, document) not in addresses:
            server = serving(responders(model, document), model, api_key)
            addresses[model, api_key, document] = stack.enter_context(server)
        return addresses[model, api_key, document]

    with contextlib.ExitStack() as stack:
        yield address


@pytest.fixture
def address(served):
    return served("bctce")


@pytest.fixture
def client(address):
    with openai.OpenAI(base_url=f"{address}/v1", api_key="none", max_retries=0) as client:
        yield client
