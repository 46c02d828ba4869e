"""Gives a command the flags of `SamplingParams`."""

from typing import Any

import typer

from twinllm.cli.flags import Command, with_flags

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


def with_sampling_options(command: Command) -> Command:
    """Replaces the parameter `sampling_options` by flags. It gets those that were given."""
    flags = {
        name: (kind, typer.Option(help=text, rich_help_panel="Sampling"))
        for name, (kind, text) in FLAGS.items()
    }
    return with_flags(command, "sampling_options", flags)
