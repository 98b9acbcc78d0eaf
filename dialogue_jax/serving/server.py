"""Serves a run folder."""

import asyncio
import logging
import socket
from pathlib import Path
from typing import cast

import uvicorn
from fastapi import FastAPI

from dialogue_jax.config import Changes
from dialogue_jax.hosts import is_loopback
from dialogue_jax.replying.responder import load
from dialogue_jax.run.folder import RunFolder
from dialogue_jax.serving.app import create_app
from input_pipeline.errors import InputError, require

logger = logging.getLogger(__name__)

GRACE_SECONDS = 8  # Docker kills a container 10 seconds after it asks it to stop


class _Server(uvicorn.Server):
    """A Uvicorn server that ends its open requests with a proper refusal."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Refuses the requests that outlast the grace period. Uvicorn would cancel and log each."""
        guard = cast(FastAPI, self.config.app).state.guard
        asyncio.get_running_loop().call_later(GRACE_SECONDS, guard.dismiss)
        await super().shutdown(sockets)


def serve(
    workdir: str | Path,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    api_key: str | None = None,
    checkpoint: str = "best",
    overrides: Changes | None = None,
    document: str | Path | None = None,
    encoding: str = "utf-8",
) -> None:
    """Serves a run until the process is interrupted. Port 0 is any free one.

    `document` is a folder of articles or one file, for requests that bring no document.
    """
    require(
        api_key or is_loopback(host),
        f"other machines can reach {host!r}, so it needs an API key: set DIALOGUE_JAX_API_KEY",
    )
    require(
        "decode.seed" not in (overrides or {}), "a server has no seed; each request may give one"
    )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:  # first, so that a busy port is met now and not after compiling
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        responder = load(workdir, checkpoint, overrides, document=document, encoding=encoding)
        logger.info("Compiling")
        app = create_app(responder, RunFolder(workdir).path.name, api_key)
        address = f"[{host}]" if ":" in host else host
        logger.info("Serving on http://%s:%d", address, listener.getsockname()[1])
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=GRACE_SECONDS + 1)
        _Server(config).run([listener])
