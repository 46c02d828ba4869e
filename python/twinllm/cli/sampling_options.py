"""Gives a command the flags of `SamplingParams`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

# The type of each, and its help.
FLAGS: dict[str, tuple[Any, str]] = {
    "max_tokens": (int, "The most tokens to generate."),
    "min_tokens": (int, "Do not stop before this many."),
    "temperature": (float, "0 is greedy."),
    "top_k": (int, "Keep this many likeliest tokens."),
    "top_p": (float, "Keep this much probability."),
    "min_p": (float, "Drop tokens below this share of the likeliest."),
    "repetition_penalty": (float, "1 is none."),
    "presence_penalty": (float, "Taken once from a used token."),
    "frequency_penalty": (float, "Taken for each use of a token."),
    "stop": (list[str], "Stop at this text. Repeatable."),
    "ignore_eos": (bool, "Pass over end ids."),
}


def with_sampling_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces the parameter `sampling_options` by flags. It gets those that were given."""

    @wraps(command)
    def run(**values: Any) -> None:
        flags = {name: values.pop(name) for name in FLAGS}
        given = {name: value for name, value in flags.items() if value is not None}
        command(**values, sampling_options=given)

    own = inspect.signature(command, eval_str=True).parameters
    parameters = [own[name] for name in own if name != "sampling_options"]
    parameters += (
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(help=text, rich_help_panel="Sampling")],
        )
        for name, (kind, text) in FLAGS.items()
    )
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
