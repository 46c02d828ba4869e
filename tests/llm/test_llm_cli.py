"""`twinllm generate` and `twinllm bench throughput`."""

import io
import json

import pytest
from typer.testing import CliRunner

from tiny_models import greedy
from twinllm.bench.limit import Rates, least_seconds
from twinllm.bench.shapes import shape_folder
from twinllm.bench.workloads import WORKLOAD_NAMES, named_workload
from twinllm.cli import app
from twinllm.cli.terminal import write_text
from twinllm.engine.progress import progress
from twinllm.models.config import DecoderConfig
from twinllm.models.source import ModelSource


class Terminal(io.StringIO):
    def isatty(self):
        return True


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_generate_prints_what_llm_gives(model_folder, device, reference):
    flags = ["--temperature", 0, "--max-tokens", 8, "--ignore-eos", "--enforce-eager"]
    result = run("generate", "hello", "--model", model_folder, "--device", device, *flags)
    assert result.stdout_bytes.decode() == reference("hello", greedy(8)).outputs[0].text + "\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "a", "--top-p", 2], "top_p"),
        (["generate", "a", "--model", "./no/such/folder"], "not a folder"),
        (["bench", "throughput", "--shape", "gpt9"], "no shape 'gpt9'"),
        (["bench", "throughput", "--workload", "odd"], "no workload 'odd'"),
    ],
)
def test_errors_are_a_message_and_no_traceback(arguments, message):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_a_model_cannot_steer_the_terminal():
    terminal, pipe = Terminal(), io.StringIO()
    for out in (terminal, pipe):
        write_text("a\x1b[2J\n\tb", out)
    assert (terminal.getvalue(), pipe.getvalue()) == ("a\\x1b[2J\n\tb", "a\x1b[2J\n\tb")


def test_progress_shows_on_a_terminal_only(monkeypatch):
    monkeypatch.setattr("twinllm.engine.progress._DELAY_SECONDS", 0)
    for out in (Terminal(), io.StringIO()):
        monkeypatch.setattr("sys.stderr", out)
        with progress("Generating", 2, "prompt") as advance:
            advance()
        assert ("Generating" in out.getvalue()) == out.isatty()


def test_bench_reports_each_workload_of_a_sweep(model_folder, device, monkeypatch):
    monkeypatch.setattr("twinllm.bench.throughput.device_rates", lambda *_: Rates(1e13, 1e15))
    command = ["bench", "throughput", "--model", model_folder, "--device", device]
    sweep = ["--batch", 1, "--batch", 3, "--input-len", 4, "--prefix-len", 64, "--output-len", 5]
    one, three = json.loads(run(*command, *sweep, "--json").stdout)
    assert (one["workload"], one["cached_tokens"]) == ("1x(64+4,5)", 0)
    assert (three["prompt_tokens"], three["output_tokens"]) == (204, 15)
    assert three["cached_tokens"] >= 128
    assert three["tokens_per_second"] == pytest.approx(15 / three["seconds"])
    assert 0 < three["time_per_token_ms_median"] <= three["time_per_token_ms_p99"]
    assert 0 < three["time_to_first_token_ms_median"] < 1e3 * three["seconds"]
    assert 0 < three["share_of_limit"] < 1
    assert "3x(64+4,5)" in run(*command, *sweep).stdout
    assert "do not fit" in run(*command, "--input-len", 250).stderr


@pytest.mark.parametrize(
    ("shape", "limits"),
    [("qwen3-0.6b", [2511, 26363, 26311, 101559]), ("llama3-8b", [206, 4687, 10929, 29507])],
)
def test_the_limits_on_an_h100(shape, limits):
    with shape_folder(shape) as folder:
        config = DecoderConfig.from_dict(ModelSource(folder).config)
    for workload, limit in zip(map(named_workload, WORKLOAD_NAMES), limits, strict=True):
        seconds = least_seconds(config, 2, workload, Rates(3.1e12, 790e12))
        assert sum(workload.output_lens) / seconds == pytest.approx(limit, rel=0.005)
