"""Benchmarks in low-VRAM mode."""

import json

import pytest
import torch
from typer.testing import CliRunner

from twinllm.bench import shrinking
from twinllm.bench.limit import Rates
from twinllm.bench.shapes import SHAPE_NAMES, shape_config
from twinllm.bench.shrinking import shrunk_config
from twinllm.bench.workloads import WORKLOAD_NAMES, named_workload
from twinllm.cli import app
from twinllm.low_vram import VARIABLE, LowVramMode


def bench(*arguments, mode="1"):
    return CliRunner().invoke(app, ["bench", *map(str, arguments)], env={VARIABLE: mode})


@pytest.mark.parametrize("name", SHAPE_NAMES)
def test_every_shape_leaves_half_of_the_memory(name):
    from transformers import AutoConfig, AutoModelForCausalLM

    given, mode = shape_config(name), LowVramMode(explicit=True)
    config = shrunk_config(given, "auto", mode)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config))
    assert 2 * model.num_parameters() < 1.001 * 2**31
    assert config["num_hidden_layers"] >= (1 if "num_experts" in config else 2)
    assert (config == given) == (mode.shrunk == []) == name.endswith(("135m", "0.5b", "0.6b"))
    assert shrunk_config(given, "auto", LowVramMode(explicit=False)) == given


def test_a_layer_that_is_too_large_loses_experts():
    mixtral = shape_config("llama3-8b") | {"num_local_experts": 8, "num_experts_per_tok": 2}
    shrunk_config(mixtral, "auto", mode := LowVramMode(explicit=True))
    assert mode.shrunk[1:] == ["experts: 8 -> 2", "layers: 32 -> 1"]


@pytest.mark.parametrize("name", WORKLOAD_NAMES)
def test_every_workload_fits_the_lean_pool_of_the_smallest_card(name):
    workload = named_workload(name)
    small = workload.shrunk(mode := LowVramMode(explicit=True))
    assert small.prefix_len + sum(small.input_lens) + sum(small.output_lens) < 8192
    assert mode.shrunk
    assert workload.shrunk(LowVramMode(explicit=False)) == workload


def test_throughput_says_what_shrank(model_folder, device, monkeypatch):
    monkeypatch.setattr("twinllm.bench.throughput.device_rates", lambda *_: Rates(1e13, 1e15))
    monkeypatch.setattr(shrinking, "WEIGHT_BYTES", 1)
    command = ["throughput", "--model", model_folder, "--device", device, "--load-format", "dummy"]
    [row] = json.loads(bench(*command, "--workload", "single", "--json").stdout)
    assert (row["low_vram"], row["output_tokens"]) == (True, 128)
    changes = {"single output tokens: 512 -> 128", "layers: 2 -> 1", "max_num_seqs: 256 -> 32"}
    assert changes < set(row["shrunk"])
    command += ["--input-len", 4, "--output-len", 2, "--enforce-eager"]
    assert "layers: 2 -> 1" in bench(*command, "--low-vram", mode="0").stdout
    assert VARIABLE not in bench(*command, "--no-low-vram").stdout


@pytest.mark.parametrize(
    "command",
    ["host --running 1 --prompts 5", "offload --block-kib 8 --blocks 8 --rounds 1"],
    ids=["host", "offload"],
)
def test_other_benchmarks_say_that_the_mode_was_on(command):
    assert json.loads(bench(*command.split(), "--json").stdout)["low_vram"] is True
    assert f"Low-VRAM mode ({VARIABLE})" in bench(*command.split()).stdout
    refused = bench(*command.split(), mode="on")
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert f"{VARIABLE} must be" in refused.stderr
