"""The example and the offload benchmark."""

import json
import runpy
import sys
from pathlib import Path

import torch
from typer.testing import CliRunner

from twinllm.cli import app

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_model.py"


@torch.inference_mode()
def continue_without_cache(model, tokens, count):
    tokens = torch.tensor(tokens)
    for _ in range(count):
        x = model.tokens(tokens) + model.positions.weight[: len(tokens)]
        for layer in model.layers:
            heads = layer.qkv(x).unflatten(1, (3, 2, 64)).permute(1, 2, 0, 3)
            attended = torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + attended.transpose(0, 1).flatten(1)
            x = x + layer.mlp(x)
        tokens = torch.cat([tokens, model.head(x[-1:]).argmax(1)])
    return tokens[-count:].tolist()


def test_the_example_equals_its_model_in_plain_torch(device, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), device])
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    model = example["model"].cpu()
    assert capsys.readouterr().out.splitlines() == [
        f"{text!r} -> {continue_without_cache(model, list(text.encode()), 8)}"
        for text in example["texts"]
    ]


def test_bench_offload_reports_five_rates(device):
    command = ["bench", "offload", "--device", device, "--blocks", "8", "--block-kib", "16"]
    result = CliRunner().invoke(app, [*command, "--json"])
    assert result.exit_code == 0, result.output
    rates = json.loads(result.output)
    assert sum(key.endswith("_gb_per_s") for key in rates) == 5
    assert {"offload_gb_per_s", "restore_gb_per_s"} < set(rates)
    assert "of a plain copy" in CliRunner().invoke(app, command).output
