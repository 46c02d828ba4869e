"""How every command reports what it cannot do."""

from typing import Any

import typer
from typer.core import TyperGroup


class OneLineErrors(TyperGroup):
    """Ends a command with the error's message and exit code 1, in place of a traceback."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (typer.Exit, typer.Abort, BrokenPipeError):
            raise
        except (ValueError, OverflowError, OSError, MemoryError, RuntimeError) as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(1) from None
