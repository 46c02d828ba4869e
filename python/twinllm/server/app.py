"""The routes."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

import twinllm
from twinllm.llm import LLM
from twinllm.server.errors import ApiError
from twinllm.server.intake import Intake
from twinllm.server.metrics import Metrics
from twinllm.server.settings import ServerSettings

_OPEN_PATHS = ("/health", "/version", "/metrics")


def create_app(llm: LLM, settings: ServerSettings) -> FastAPI:
    """An ASGI application that serves `llm`, which stays the caller's to close."""
    metrics = Metrics(llm, settings.served_model_names[0])
    intake = Intake(llm, settings, metrics)
    intake.warm_up()

    app = FastAPI(openapi_url=None)
    # Plain routes, and first: they read their own bodies, and FastAPI's would add a fifth to the
    # cost of a request.
    app.add_route("/v1/completions", intake.completion, ["POST"])
    app.add_route("/v1/chat/completions", intake.chat, ["POST"])
    app.include_router(_model_routes(llm, settings, intake))
    app.include_router(_status_routes(llm, metrics))
    for kind in (ApiError, HTTPException, Exception):
        app.add_exception_handler(kind, _error_response)
    if settings.api_keys:
        app.add_middleware(_KeyCheck, keys=settings.api_keys)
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


def _model_routes(llm: LLM, settings: ServerSettings, intake: Intake) -> APIRouter:
    routes = APIRouter(prefix="/v1")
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
    def __init__(self, app: ASGIApp, keys: Sequence[str]) -> None:
        self._app = app
        self._keys = [key.strip().encode() for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _OPEN_PATHS or self._has_key(scope):
            return await self._app(scope, receive, send)
        error = ApiError(
            401,
            "the API key is missing or wrong; send it as Authorization: Bearer KEY",
            code="invalid_api_key",
            headers={"www-authenticate": "Bearer"},
        )
        return await error.response()(scope, receive, send)

    def _has_key(self, scope: Scope) -> bool:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        given = token.encode("latin-1").strip()  # The header's own bytes.
        is_known = any(secrets.compare_digest(given, key) for key in self._keys)
        return is_known and scheme.lower() == "bearer"


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.scope['path']}: {error.detail}"
        error = ApiError(error.status_code, message, headers=error.headers)
    if not isinstance(error, ApiError):
        error = ApiError(500, "the server failed; its log has the cause")
    return error.response()
