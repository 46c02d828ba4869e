"""`twinllm parity`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

DIFFERENT = 1
COULD_NOT_RUN = 2


def parity(
    old: Annotated[
        str, typer.Argument(help="A wheel, a folder to import from, or a Python interpreter.")
    ],
    new: Annotated[str, typer.Argument(help="The same, for the other build.")],
    module: Annotated[
        str, typer.Option(metavar="NAME", help="The name to import, or OLD_NAME:NEW_NAME.")
    ],
    calls: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A Python file of known-good calls, such as `mymodule.f(1, 2)`. "
            "Each is run on both sides, and again with one argument varied at a time.",
        ),
    ] = None,
    allow: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Differences to accept. Each line has a name or a pattern, and then optionally "
            "the kinds that the report shows in brackets: `Cell hash`, `* weakref`.",
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, which lists every affected name.")
    ] = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a JUnit XML report.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(help="Seconds after which a call counts as hanging.")
    ] = 5.0,
    memory_limit: Annotated[int, typer.Option(help="MiB that each side may allocate.")] = 2048,
) -> None:
    """Compare the names and the behaviour of two builds of a module.

    Exit code 0 means the same, 1 different, 2 could not run.
    """
    from twinllm.parity import ParityError, compare
    from twinllm.parity.report import error_json, error_junit, printable

    # Written first: a bad path is found at once, and no earlier run's verdict is left behind.
    write_junit(junit, error_junit("the comparison did not finish"))
    try:
        report = compare(
            old, new, module, calls=calls, allow=allow, timeout=timeout, memory_limit=memory_limit
        )
    except ParityError as error:
        write_junit(junit, error_junit(str(error)))
        if as_json:
            print(error_json(str(error)))
        print(f"error: {printable(str(error))}", file=sys.stderr)
        raise typer.Exit(COULD_NOT_RUN) from error
    write_junit(junit, report.to_junit())
    print(report.to_json() if as_json else report)
    if not report.same:
        raise typer.Exit(DIFFERENT)


def write_junit(path: Path | None, document: str) -> None:
    if path is None:
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(document, encoding="utf-8")
    except OSError as error:
        print(f"error: the JUnit file {path} cannot be written: {error.strerror}", file=sys.stderr)
        raise typer.Exit(COULD_NOT_RUN) from error
