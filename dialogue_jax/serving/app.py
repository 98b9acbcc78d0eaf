"""The server's routes."""

import asyncio
import time
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from dialogue_jax.replying.responder import Responder
from dialogue_jax.serving.batcher import Batcher
from dialogue_jax.serving.card import card
from dialogue_jax.serving.chat_completions import ChatRequest
from dialogue_jax.serving.engine import Completion, Engine, Job
from dialogue_jax.serving.guard import Guard, read_body
from dialogue_jax.serving.protocol import FAILED, ApiRequest, Refusal
from dialogue_jax.serving.responses import ResponsesRequest
from dialogue_jax.serving.stream import Stream

_PAGE = Path(__file__).with_name("page")
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"
}


def create_app(responder: Responder, name: str, api_key: str | None = None) -> FastAPI:
    """Compiles the model, which clients will know by `name`."""
    engine, guard = Engine(responder), Guard(api_key)
    batcher = Batcher(engine, engine.capacity)
    app = FastAPI(openapi_url=None)  # its documentation pages load scripts from outside
    app.state.engine, app.state.guard = engine, guard
    api = APIRouter(prefix="/v1", dependencies=[Depends(guard.admit)])
    started = int(time.time())

    async def complete(request: Request, job: Job) -> Completion:
        result = batcher.submit(job, job.kind)
        await _wait_for_client(request, result)
        return result.result()

    async def respond(request: Request, protocol: type[ApiRequest]) -> Response:
        async with guard.place_in_queue():
            asked = protocol.read(await read_body(request))
            job, answer = asked.job(), asked.answer(name)
            if not asked.stream:
                return JSONResponse(answer.whole(await complete(request, job)))
            stream = Stream()
            result = batcher.submit(job._replace(listener=stream.report), job.kind)
            await _wait_for_client(request, result, stream.started)
        return StreamingResponse(stream.events(answer, result), media_type="text/event-stream")

    @api.post("/chat/completions")
    async def chat_completions(request: Request) -> Response:
        return await respond(request, ChatRequest)

    @api.post("/responses")
    async def responses(request: Request) -> Response:
        return await respond(request, ResponsesRequest)

    @api.post("/explanations")
    async def explanations(request: Request) -> Response:
        async with guard.place_in_queue():
            job = ChatRequest.read(await read_body(request)).job()
            reply, *_, explanation = await complete(request, job._replace(wants_explanation=True))
        return JSONResponse({**(explanation or {}), "grounding": reply.row()})

    # These two run in a thread, since they read the title of every article.
    @api.get("/models")
    def models() -> Response:
        return JSONResponse({"object": "list", "data": [card(responder, name, started)]})

    @api.get("/models/{asked:path}")
    def model(asked: str) -> Response:
        if asked != name:
            raise Refusal(404, f"the only model here is {name!r}", "model", "model_not_found")
        return JSONResponse(card(responder, name, started))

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


async def _wait_for_client(
    request: Request, result: asyncio.Future, *starts: asyncio.Future
) -> None:
    """Waits for a result, or for its start. If the client leaves first, the work is cancelled."""
    hung_up = asyncio.ensure_future(request.receive())  # nothing else can follow the body
    try:
        await asyncio.wait([result, *starts, hung_up], return_when=asyncio.FIRST_COMPLETED)
    finally:
        hung_up.cancel()
        if not any(start.done() for start in starts):
            result.cancel()
    if result.cancelled():
        raise ClientDisconnect
    if result.done():
        result.result()  # a failure before the first word still gets its status


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, error.detail)
    elif isinstance(error, ClientDisconnect):
        error = Refusal(400, "the client hung up")
    elif not isinstance(error, Refusal):
        error = Refusal(500, FAILED)
    return JSONResponse(error.body, error.status)
