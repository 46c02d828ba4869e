"""The routes."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

import twinllm
from twinllm.llm import LLM
from twinllm.server.errors import ApiError
from twinllm.server.intake import Intake
from twinllm.server.metrics import Metrics
from twinllm.server.settings import ServerSettings


def create_app(llm: LLM, settings: ServerSettings) -> FastAPI:
    """An ASGI application that serves `llm`, which stays the caller's to close."""
    metrics = Metrics(llm, settings.served_model_names[0])
    intake = Intake(llm, settings, metrics)
    intake.warm_up()

    app = FastAPI(openapi_url=None)
    app.include_router(_status_routes(llm, metrics))
    guards = [Depends(_KeyCheck(settings.api_keys))] if settings.api_keys else []
    app.include_router(_openai_routes(llm, settings, intake), prefix="/v1", dependencies=guards)
    for kind in (ApiError, HTTPException, Exception):
        app.add_exception_handler(kind, _error_response)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
        )
    return app


def _status_routes(llm: LLM, metrics: Metrics) -> APIRouter:
    routes = APIRouter()

    @routes.get("/health")
    async def health() -> Response:
        try:
            llm.check_health()
        except RuntimeError as error:
            raise ApiError(503, str(error)) from None
        return Response()

    @routes.get("/version")
    async def version() -> dict[str, str]:
        return {"version": twinllm.__version__, "binding_type": twinllm.binding_type}

    @routes.get("/metrics")
    async def prometheus() -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    return routes


def _openai_routes(llm: LLM, settings: ServerSettings, intake: Intake) -> APIRouter:
    routes = APIRouter()
    routes.post("/completions")(intake.completion)
    routes.post("/chat/completions")(intake.chat)
    card = {
        "object": "model",
        "created": int(time.time()),
        "owned_by": "twinllm",
        "max_model_len": llm.max_model_len,
        "vocab_size": llm.config.model.vocab_size,
    }

    @routes.get("/models")
    async def models() -> dict[str, Any]:
        cards = [{"id": name, **card} for name in settings.served_model_names]
        return {"object": "list", "data": cards}

    @routes.get("/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        intake.check_model(name)
        return {"id": name or settings.served_model_names[0], **card}

    return routes


class _KeyCheck:
    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = [key.strip().encode() for key in keys]

    async def __call__(self, request: Request) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = token.strip().encode("latin-1")  # The header's own bytes.
        is_known = any(secrets.compare_digest(given, key) for key in self._keys)
        if not (is_known and scheme.lower() == "bearer"):
            raise ApiError(
                401,
                "the API key is missing or wrong; send it as Authorization: Bearer KEY",
                code="invalid_api_key",
                headers={"www-authenticate": "Bearer"},
            )


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.scope['path']}: {error.detail}"
        error = ApiError(error.status_code, message, headers=error.headers)
    if not isinstance(error, ApiError):
        error = ApiError(500, "the server failed; its log has the cause")
    return error.response()
