"""The routes."""

import asyncio
import time
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from dialogue_jax.responder import Responder
from dialogue_jax.serving.batcher import Batcher
from dialogue_jax.serving.engine import Engine, Job
from dialogue_jax.serving.guard import Guard, read_body
from dialogue_jax.serving.protocol import ChatRequest, Refusal

_PAGE = Path(__file__).with_name("page")
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"
}


def create_app(responder: Responder, name: str, api_key: str | None = None) -> FastAPI:
    """Compiles the model, which clients will know by `name`."""
    engine, guard = Engine(responder), Guard(api_key)
    engine.warm_up()
    batcher = Batcher(engine, engine.batch_size)
    app = FastAPI(openapi_url=None)  # its documentation pages load scripts from outside
    api = APIRouter(prefix="/v1", dependencies=[Depends(guard.admit)])
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "dialogue-jax"}
    card["reads_documents"] = responder.reads_documents

    async def answer(request: Request, wants_explanation: bool) -> tuple[ChatRequest, Any]:
        with guard.place_in_queue():
            asked = ChatRequest.read(await read_body(request))
            job = Job(asked, asked.conversation(), wants_explanation)
            result = batcher.submit(job, job.kind)
            # Nothing else can follow the body.
            hung_up: asyncio.Future = asyncio.ensure_future(request.receive())
            await asyncio.wait([result, hung_up], return_when=asyncio.FIRST_COMPLETED)
            hung_up.cancel()
            if result.cancel():
                raise ClientDisconnect
            return asked, result.result()

    @api.post("/chat/completions")
    async def complete(request: Request) -> Response:
        asked, completion = await answer(request, wants_explanation=False)
        if not asked.stream:
            return JSONResponse(completion.whole(name))
        with_usage = asked.stream_options and asked.stream_options.include_usage
        return Response(
            "".join(completion.events(name, with_usage)), media_type="text/event-stream"
        )

    @api.post("/explanations")
    async def explain(request: Request) -> Response:
        return JSONResponse((await answer(request, wants_explanation=True))[1])

    @api.get("/models")
    async def models() -> Response:
        return JSONResponse({"object": "list", "data": [card]})

    @api.get("/models/{asked:path}")
    async def model(asked: str) -> Response:
        if asked != name:
            raise Refusal(404, f"the only model here is {name!r}", "model", "model_not_found")
        return JSONResponse(card)

    @app.get("/health")
    async def health() -> Response:
        return JSONResponse({"status": "ok"})

    @app.get("/")
    async def page() -> Response:
        return Response((_PAGE / "index.html").read_bytes(), 200, _PAGE_HEADERS, "text/html")

    app.include_router(api)
    app.mount("/page", StaticFiles(directory=_PAGE))
    for kind in (Refusal, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _refuse)
    return app


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, error.detail)
    elif isinstance(error, ClientDisconnect):
        error = Refusal(400, "the client hung up")
    elif not isinstance(error, Refusal):
        error = Refusal(500, "the server failed; its log has the cause")
    return JSONResponse(error.body, error.status)
