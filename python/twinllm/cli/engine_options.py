"""Gives a command a flag for each option of `LLM`, and one-line errors."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from functools import wraps
from typing import Annotated, Any

import typer

from twinllm.engine.args import EngineArgs

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def with_engine_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces the command's parameter `engine_options` by flags. It gets those that were given."""

    @wraps(command)
    def run(**values: Any) -> None:
        flags = {option.name: values.pop(option.name) for option in fields(EngineArgs)}
        given = {name: value for name, value in flags.items() if value is not None}
        try:
            command(**values, engine_options=given)
        except (typer.Exit, typer.Abort, BrokenPipeError):
            raise
        except (ValueError, OSError, MemoryError, RuntimeError) as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(1) from None

    own = inspect.signature(command).parameters
    parameters = [own[name] for name in own if name != "engine_options"]
    parameters += map(_flag, fields(EngineArgs))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _flag(option: "Field[Any]") -> inspect.Parameter:
    settings = typer.Option(
        help=option.metadata["help"],
        show_default=option.default is not None and str(option.default),
        rich_help_panel="Engine",
    )
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[option.metadata["type"] | None, settings],
    )
