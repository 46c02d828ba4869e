import runpy
import sys
from pathlib import Path

# Imported first, or multiprocessing would keep the example alive as the main module.
import torch  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_loop_gives_the_tokens_of_each_prompt_alone_under_an_executor(
    device, monkeypatch, capsys
):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["own_loop.py", device])
    example = runpy.run_path(str(EXAMPLES / "own_loop.py"), run_name="__main__")
    generate = sys.modules.pop("own_model").generate
    first, second, third = (generate(example["model"], [p], 8)[0] for p in example["prompts"])
    assert capsys.readouterr().out.splitlines() == [
        f"request 0: {first}, 0 tokens reused, 0 pauses",
        f"request 1: {second}, 32 tokens reused, 0 pauses",
        f"request 2: {third}, 32 tokens reused, 1 pauses",
    ]
