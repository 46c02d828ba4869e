"""`twinllm chat`."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from twinllm.cli.engine_options import DEFAULT_MODEL, with_engine_options
from twinllm.cli.sampling_options import with_sampling_options
from twinllm.cli.terminal import write_text
from twinllm.engine.collector import collecting_rarely

if TYPE_CHECKING:
    from twinllm.engine.sampling_params import SamplingParams
    from twinllm.llm import LLM

_GREETING = "Ctrl-C stops an answer, /clear starts anew, and Ctrl-D or /exit ends."


@with_engine_options
@with_sampling_options
@collecting_rarely()
def chat(
    *,
    model: Annotated[str, typer.Option(help="A hub id or a folder.")] = DEFAULT_MODEL,
    system_prompt: Annotated[str | None, typer.Option(help="Instructions for the model.")] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="After each answer, show its tokens and speed.")
    ] = False,
    sampling_options: dict[str, Any],
    engine_options: dict[str, Any],
) -> None:
    """Talk with a chat model. Each turn computes only what the cache does not hold.

    Sampling flags that are left out take the model's own defaults.
    """
    from twinllm.engine.sampling_params import SamplingParams

    sampling_options.setdefault("max_tokens", None)
    params = SamplingParams(**sampling_options)
    from twinllm.llm import LLM

    opening = [{"role": "system", "content": system_prompt}] if system_prompt else []
    messages = list(opening)
    with LLM(model, **engine_options) as llm:
        # A model with no chat template fails here, before anything is typed.
        llm.render_chat([*opening, {"role": "user", "content": "Hello"}])
        if sys.stdin.isatty():
            with suppress(ImportError):
                import readline  # noqa: F401 - gives `input` line editing and a history.
            typer.echo(_GREETING, err=True)
        while (line := _read_line()) not in (None, "/exit"):
            if line == "/clear":
                messages = list(opening)
            elif line:
                asked = [*messages, {"role": "user", "content": line}]
                try:
                    answer = _answer(llm, asked, params, verbose)
                except ValueError as error:
                    typer.echo(f"error: {error}\n/clear starts a new conversation.", err=True)
                else:
                    messages = [*asked, {"role": "assistant", "content": answer}]


def _read_line() -> str | None:
    try:
        return input(">>> " if sys.stdin.isatty() else "").strip()
    except (EOFError, KeyboardInterrupt):
        return None


def _answer(
    llm: "LLM", messages: list[dict[str, str]], params: "SamplingParams", verbose: bool
) -> str:
    """Prints the answer as it comes. After Ctrl-C, what was printed is the answer."""
    text, num_tokens, cached, finish_reason = "", 0, 0, None
    prompt = llm.encode_chat(messages)
    start = time.perf_counter()
    with suppress(KeyboardInterrupt), llm.stream(prompt, params) as stream:
        for output in stream:
            (sample,) = output.outputs
            text += sample.text
            write_text(sample.text, sys.stdout)
            num_tokens += len(sample.token_ids)
            cached, finish_reason = output.num_cached_tokens, sample.finish_reason
    print(flush=True)
    if finish_reason == "length" and num_tokens != params.max_tokens:
        typer.echo("The context is full; /clear starts a new conversation.", err=True)
    if verbose:
        speed = num_tokens / (time.perf_counter() - start)
        typer.echo(
            f"[{len(prompt)} tokens in, {cached} cached; {num_tokens} out at {speed:.1f}/s]",
            err=True,
        )
    return text
