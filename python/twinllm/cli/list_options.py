"""Lets a repeatable option take several values in a row, as argparse's do."""

from typing import Any

from typer.core import TyperCommand


class ListOptionsCommand(TyperCommand):
    """Reads `--running 1 2` as `--running 1 --running 2`, the only form that typer knows."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = {name for option in self.params if option.multiple for name in option.opts}
        repeated: list[str] = []
        option = None
        for argument in args:
            if argument.startswith("--"):
                option = argument.partition("=")[0]
            elif option in lists and repeated[-1] != option:
                repeated.append(option)
            repeated.append(argument)
        return super().parse_args(ctx, repeated)
