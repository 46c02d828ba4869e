"""`twinllm generate`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from twinllm.cli.engine_options import DEFAULT_MODEL, with_engine_options
from twinllm.cli.prompt_file import PromptFormat, read_prompts
from twinllm.cli.sampling_options import with_sampling_options
from twinllm.cli.terminal import write_text
from twinllm.engine.collector import collecting_rarely


@with_engine_options
@with_sampling_options
@collecting_rarely()
def generate(
    prompt: Annotated[str | None, typer.Argument(help="The text to continue.")] = None,
    *,
    model: Annotated[str, typer.Option(help="A hub id or a folder.")] = DEFAULT_MODEL,
    chat: Annotated[
        bool, typer.Option("--chat", help="Send the prompt as a user's message to a chat model.")
    ] = False,
    input_file: Annotated[
        Path | None,
        typer.Option(
            "--input",
            exists=True,
            dir_okay=False,
            allow_dash=True,
            help="A file with a prompt on each line, or - for standard input. Prints JSON Lines.",
        ),
    ] = None,
    input_format: Annotated[
        PromptFormat, typer.Option(help="auto goes by the file's name and first line.")
    ] = PromptFormat.AUTO,
    sampling_options: dict[str, Any],
    engine_options: dict[str, Any],
) -> None:
    """Continue a prompt and print the text as it comes, or complete a file of prompts.

    Up to 256 tokens are generated. Other sampling flags that are left out take the model's own
    defaults.
    """
    if (prompt is None) == (input_file is None):
        raise ValueError("give either a prompt or --input FILE")
    if input_file is None and input_format is not PromptFormat.AUTO:
        raise ValueError("--input-format needs --input")
    from twinllm.engine.sampling_params import SamplingParams

    defaults: dict[str, Any] = {"max_tokens": 256, "seed": engine_options.get("seed")}
    params = SamplingParams(**defaults | sampling_options)
    from twinllm.llm import LLM

    with LLM(model, **engine_options) as llm:
        if input_file is not None:
            from twinllm.cli.generate_file import generate_file

            if generate_file(llm, read_prompts(input_file, input_format), params, as_chat=chat):
                raise typer.Exit(1)
        elif prompt is not None:
            message = {"role": "user", "content": prompt}
            for output in llm.stream(llm.encode_chat([message]) if chat else prompt, params):
                write_text(output.outputs[0].text, sys.stdout)
            print()
