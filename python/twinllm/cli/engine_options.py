"""Gives a command a flag for each option of `LLM`."""

from dataclasses import fields

import typer

from twinllm.cli.flags import Command, with_flags
from twinllm.engine.args import EngineArgs

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def with_engine_options(command: Command) -> Command:
    """Replaces the parameter `engine_options` by flags. It gets those that were given."""
    flags = {
        option.name: (
            option.metadata["type"],
            typer.Option(
                help=option.metadata["help"],
                show_default=option.default is not None and str(option.default),
                rich_help_panel="Engine",
            ),
        )
        for option in fields(EngineArgs)
    }
    return with_flags(command, "engine_options", flags)
