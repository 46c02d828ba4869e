"""Low-VRAM mode for a command that has no flag for it."""

import typer

from twinllm.low_vram import LowVramMode


def mode_from_environment() -> LowVramMode:
    """Ends the command with a one-line error if the variable has no meaning."""
    try:
        return LowVramMode()
    except ValueError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
