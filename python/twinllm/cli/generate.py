"""`twinllm generate`."""

import sys
from typing import Annotated, Any

import typer

from twinllm.cli.engine_options import DEFAULT_MODEL, with_engine_options
from twinllm.cli.terminal import write_text


@with_engine_options
def generate(
    prompt: Annotated[str, typer.Argument(help="The text to continue.")],
    *,
    model: Annotated[str, typer.Option(help="A hub id or a folder.")] = DEFAULT_MODEL,
    chat: Annotated[
        bool, typer.Option("--chat", help="Send the prompt as a user's message to a chat model.")
    ] = False,
    max_tokens: Annotated[int, typer.Option(help="The most tokens to generate.")] = 256,
    min_tokens: Annotated[int, typer.Option(help="Do not stop before this many.")] = 0,
    temperature: Annotated[float | None, typer.Option(help="0 is greedy.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Keep this many likeliest tokens.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Keep this much probability.")] = None,
    min_p: Annotated[
        float | None, typer.Option(help="Drop tokens below this share of the likeliest.")
    ] = None,
    repetition_penalty: Annotated[float | None, typer.Option(help="1 is none.")] = None,
    presence_penalty: Annotated[float, typer.Option(help="Taken once from a used token.")] = 0,
    frequency_penalty: Annotated[float, typer.Option(help="Taken for each use of a token.")] = 0,
    stop: Annotated[list[str] | None, typer.Option(help="Stop at this text. Repeatable.")] = None,
    ignore_eos: Annotated[bool, typer.Option("--ignore-eos", help="Pass over end ids.")] = False,
    engine_options: dict[str, Any],
) -> None:
    """Continue a prompt, and print the text as it comes.

    Sampling flags that are left out take the model's own defaults.
    """
    from twinllm.engine.sampling_params import SamplingParams

    params = SamplingParams(
        max_tokens=max_tokens,
        min_tokens=min_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repetition_penalty=repetition_penalty,
        presence_penalty=presence_penalty,
        frequency_penalty=frequency_penalty,
        stop=stop,
        ignore_eos=ignore_eos,
        seed=engine_options.get("seed"),
    )
    from twinllm.llm import LLM

    with LLM(model, **engine_options) as llm:
        message = {"role": "user", "content": prompt}
        for output in llm.stream(llm.encode_chat([message]) if chat else prompt, params):
            write_text(output.outputs[0].text, sys.stdout)
    print()
