"""`twinllm serve`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from twinllm.cli.engine_options import with_engine_options
from twinllm.server.settings import ServerSettings


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"
    CRITICAL = "critical"


def _file(description: str) -> Any:
    return typer.Option(exists=True, dir_okay=False, help=description)


@with_engine_options
def serve(
    model: Annotated[str | None, typer.Argument(help="A hub id or a folder.")] = None,
    *,
    model_flag: Annotated[str | None, typer.Option("--model", help="The same as MODEL.")] = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    served_model_name: Annotated[
        list[str] | None, typer.Option(help="One or more names for the model. Default: MODEL.")
    ] = None,
    api_key: Annotated[
        list[str] | None,
        typer.Option(
            envvar=["TWINLLM_API_KEY", "VLLM_API_KEY"], help="One or more keys that /v1 asks for."
        ),
    ] = None,
    chat_template: Annotated[
        str | None, typer.Option(help="A Jinja file or text to use in place of the model's.")
    ] = None,
    default_chat_template_kwargs: Annotated[
        str, typer.Option(help="A JSON object for the chat template, under each request's own.")
    ] = "{}",
    allowed_origins: Annotated[
        str, typer.Option(help="A JSON list of the origins whose web pages may call the server.")
    ] = "[]",
    ssl_certfile: Annotated[Path | None, _file("Serve HTTPS with this certificate.")] = None,
    ssl_keyfile: Annotated[Path | None, _file("The certificate's key.")] = None,
    max_num_queued_reqs: Annotated[
        int, typer.Option(min=1, help="The most prompts that wait or run; more get 429.")
    ] = ServerSettings.max_num_queued_reqs,
    max_body_bytes: Annotated[
        int, typer.Option(min=1, help="The largest request; a larger one gets 413.")
    ] = ServerSettings.max_body_bytes,
    shutdown_timeout: Annotated[
        int, typer.Option(min=0, help="Seconds that running requests get after SIGTERM.")
    ] = 600,
    uvicorn_log_level: Annotated[LogLevel, typer.Option(help="What to log.")] = LogLevel.INFO,
    disable_uvicorn_access_log: Annotated[
        bool, typer.Option("--disable-uvicorn-access-log", help="Log no line for each request.")
    ] = False,
    engine_options: dict[str, Any],
) -> None:
    """Serve a model over HTTP with OpenAI's protocol."""
    from twinllm.server.listener import HttpServer, bind, prepare_process

    if bool(model) == bool(model_flag):
        raise ValueError("name one model, as in: twinllm serve MODEL")
    model = model or model_flag or ""
    if ssl_keyfile and not ssl_certfile:
        raise ValueError("--ssl-keyfile needs --ssl-certfile")
    settings = ServerSettings(
        served_model_names=served_model_name or [model],
        api_keys=api_key or (),
        chat_template=chat_template and _template_text(chat_template),
        default_chat_template_kwargs=_template_kwargs(default_chat_template_kwargs),
        allowed_origins=_origins(allowed_origins),
        max_body_bytes=max_body_bytes,
        max_num_queued_reqs=max_num_queued_reqs,
    )
    with bind(host, port) as listener:
        from twinllm.llm import LLM
        from twinllm.server.app import create_app

        with LLM(model, **engine_options) as llm:
            server = HttpServer(
                create_app(llm, settings),
                listener,
                ssl_certfile=ssl_certfile,
                ssl_keyfile=ssl_keyfile,
                timeout_graceful_shutdown=shutdown_timeout,
                log_level=uvicorn_log_level.value,
                access_log=not disable_uvicorn_access_log,
            )
            prepare_process()
            server.stop_on_signals()
            typer.echo(f"Serving {settings.served_model_names[0]} at {server.url}/v1", err=True)
            server.run()


def _template_text(given: str) -> str:
    is_text = "{{" in given or "{%" in given
    return given if is_text else Path(given).expanduser().read_text(encoding="utf-8-sig")


def _json_or_none(given: str) -> object:
    try:
        return json.loads(given)
    except (ValueError, RecursionError):
        return None


def _template_kwargs(given: str) -> dict[str, Any]:
    if not isinstance(kwargs := _json_or_none(given), dict):
        raise ValueError(
            f"--default-chat-template-kwargs is {given!r:.80}; write a JSON object such as "
            "'{\"enable_thinking\": false}'"
        )
    return kwargs


def _origins(given: str) -> list[str]:
    origins = _json_or_none(given)
    if not isinstance(origins, list) or not all(isinstance(one, str) for one in origins):
        raise ValueError(
            f"--allowed-origins is {given!r}; write a JSON list such as '[\"https://example.org\"]'"
        )
    return origins
