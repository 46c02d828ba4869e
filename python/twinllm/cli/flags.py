"""Flags that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Annotated, Any

import typer

Command = Callable[..., None]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def with_flags(command: Command, parameter: str, flags: Mapping[str, tuple[Any, Any]]) -> Command:
    """Replaces a parameter by flags, each a type and a `typer.Option`. It gets those given."""

    @wraps(command)
    def run(**values: Any) -> None:
        given = {name: value for name in flags if (value := values.pop(name)) is not None}
        command(**values, **{parameter: given})

    own = inspect.signature(command, eval_str=True).parameters
    parameters = [own[name] for name in own if name != parameter]
    parameters += (
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, option],
        )
        for name, (kind, option) in flags.items()
    )
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run
