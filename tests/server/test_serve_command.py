"""`twinllm serve` as a process, and `twinllm bench serve`."""

import json
import os
import random
import signal
import subprocess
import sys

import pytest
from serving import Server, events_of, run

from tiny_models import SPEC
from twinllm.bench.traces import Call, read_calls
from twinllm.models.random_checkpoint import write_config

TRACE = """TIMESTAMP,ContextTokens,GeneratedTokens
2023-11-16 18:15:46.5000000,1313,4
2023-11-16 18:15:46.7500000,20,0
2023-11-16 18:15:47.0000000,30,6
"""
CALLS = [Call(0, 1313, 4), Call(0.25, 20, 1), Call(0.5, 30, 6)]


def test_a_bare_config_is_served_and_sigterm_lets_requests_end(tmp_path, device):
    write_config(SPEC, tmp_path)
    command = [sys.executable, "-m", "twinllm", "serve", "--port", "0", str(tmp_path)]
    command += ["--load-format", "dummy", "--skip-tokenizer-init", "--enforce-eager"]
    command += ["--device", device, "--num-kv-blocks", "64", "--max-num-seqs", "1"]
    command += ["--uvicorn-log-level", "warning", "--served-model-name", "one", "two"]
    environment = os.environ | {"TWINLLM_API_KEY": "", "VLLM_API_KEY": "key"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving one at "))
            server = Server(line.split()[-1].removesuffix("/v1"))
            assert server.url.startswith("http://127.0.0.1:")
            assert server.call("/v1/models").status == 401
            key = {"Authorization": "Bearer key"}
            error = server.call("/v1/completions", {"prompt": "a"}, key).error
            assert "skip_tokenizer_init" in error["message"]
            body = {"model": "two", "prompt": [5], "max_tokens": 250, "n": 2, "stream": True}
            connection = server.send("/v1/completions", body | {"ignore_eos": True}, key)
            reply = connection.getresponse()
            process.send_signal(signal.SIGTERM)
            events = events_of(reply.read().decode())
            connection.close()
            assert sum(len(event["choices"][0]["token_ids"]) for event in events) == 500
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def test_serve_refuses_bad_flags_before_it_loads(server):
    for flags, message in [
        (["--port", server.port], "cannot listen"),
        (["--port", 0, "--api-key", ""], "key is empty"),
        (["--port", 0, "--allowed-origins", "*"], "JSON list"),
        (["--port", 0, "--chat-template", "missing.jinja"], "missing.jinja"),
        (["--default-chat-template-kwargs", "[]"], "JSON object"),
        (["--model", "other"], "one model"),
        (["--kv-cache-dtype", "fp8"], "--kv-cache-dtype fp8 is not supported, except as auto"),
        (["-q", "awq"], "--quantization awq is not supported"),
        (["--no-enable-chunked-prefill"], "--no-enable-chunked-prefill is not supported"),
        (["--enable-auto-tool-choice"], "--enable-auto-tool-choice is not supported"),
    ]:
        result = run("serve", "./no/such/folder", *flags)
        assert (result.exit_code, message in result.stderr) == (1, True), result.stderr


def test_vllms_spellings_of_flags(monkeypatch):
    def show(model, **options):
        raise ValueError(json.dumps([model, options]))

    monkeypatch.setattr("twinllm.llm.LLM", show)
    flags = "-tp 2 -ep --max_model_len 32K --max-num-batched-tokens=1.5k --no-enable_prefix_caching"
    flags += " --enable-chunked-prefill --swap-space 0 --kv-cache-dtype=auto -pp 1"
    flags += " --no-enable-log-requests --tokenizer --a_b"
    options = {"tensor_parallel_size": 2, "enable_expert_parallel": True, "max_model_len": 32768}
    options |= {
        "max_num_batched_tokens": 1500,
        "enable_prefix_caching": False,
        "tokenizer": "--a_b",
    }
    for command in ("serve --port 0 --served-model-name a b", "chat", "generate --stop x __seed"):
        result = run(*command.split(), *flags.split(), "--model", "my_model")
        assert json.loads(result.stderr.removeprefix("error: ")) == ["my_model", options]


def test_no_flags_give_a_traceback():
    rng = random.Random(0)
    words = ["-tp", "-q", "--", "-", "--no-", "--swap-space", "--max-model-len", "=", "9" * 5000]
    words += ["--max_model_len=1.5K", "auto", "--api-key", "--enforce-eager=1", "--help=", ""]
    for _ in range(40):
        result = run("serve", "--ssl-keyfile", __file__, *rng.sample(words, 3))
        assert isinstance(result.exception, SystemExit), result.exception


def bench(server, *flags):
    return run("bench", "serve", "--base-url", server.url, *flags)


def test_bench_at_a_rate_and_at_a_concurrency(server, llm):
    sizes = ["--num-prompts", 6, "--input-len", 10, "--output-len", 5]
    report = json.loads(bench(server, *sizes, "--request-rate", 25, "--json").stdout)
    assert (report["requests"], report["prompt_tokens"], report["output_tokens"]) == (6, 60, 30)
    assert report["tokens_per_second"] == pytest.approx(30 / report["seconds"])
    assert report["seconds"] > 5 / 25 - 0.01
    assert 0 < report["time_to_first_token_ms_median"] <= report["request_time_ms_p99"]

    llm.get_latest_iteration_stats()
    assert "6 requests" in bench(server, *sizes, "--max-concurrency", 2).stdout
    steps = llm.get_latest_iteration_stats()
    assert max(step.num_context_requests + step.num_gen_requests for step in steps) <= 2


def test_bench_replays_traces_and_reports_what_failed(server, tmp_path):
    (tmp_path / "trace.csv").write_text(TRACE)
    result = bench(server, "--trace", tmp_path / "trace.csv", "--trace-speed", 10, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["failed"], report["output_tokens"]) == (1, 1, 7)
    assert "HTTP 400" in next(iter(report["errors"]))

    record = {"timestamp": 0, "input_length": 41, "output_length": 2, "hash_ids": [7]}
    (tmp_path / "trace.jsonl").write_text(f"{json.dumps(record)}\n" * 2)
    result = bench(server, "--trace", tmp_path / "trace.jsonl", "--max-concurrency", 1, "--json")
    assert 40 <= json.loads(result.stdout)["cached_tokens"] < 50


def test_bench_refuses_what_it_would_ignore(server):
    for flags, message in [
        (["--workload", "single", "--input-len", 3], "--input-len does not go with --workload"),
        (["--trace-speed", 2], "--trace-speed needs --trace"),
        (["--enforce-eager"], "--enforce-eager needs --shape"),
        (["--request-rate", "nan"], "above 0"),
        (["--model", "other"], "HTTP 404"),
    ]:
        result = bench(server, *flags)
        assert (result.exit_code, message in result.stderr) == (1, True), result.stderr


def test_bench_compares_a_shape_with_offline(device, monkeypatch):
    monkeypatch.setattr("twinllm.bench.shapes.shape_spec", lambda _: SPEC)
    monkeypatch.setattr("twinllm.server.listener.prepare_process", lambda: None)
    sizes = ["--num-prompts", 4, "--input-len", 6, "--output-len", 5, "--num-kv-blocks", 64]
    result = run("bench", "serve", "--shape", "tiny", "--device", device, *sizes, "--json")
    report = json.loads(result.stdout)
    share = report["tokens_per_second"] / report["offline_tokens_per_second"]
    assert (report["output_tokens"], report["share_of_offline"]) == (20, pytest.approx(share))


@pytest.mark.parametrize(
    "text",
    [
        TRACE,
        "\ufeffMy trace\r\n\r\n" + TRACE.upper().replace(",", ";").replace("\n", "\r\n"),
        TRACE.replace("1313", '"1,313"').replace(",20,", ",20.0,").replace(" 18", "T18"),
        TRACE.replace("1313", "1.313E+03"),
        "Response tokens\tTimestamp\tRequest tokens\n6\t10,5\t30\n4\t10\t1313\n0\t10,25\t20\n",
    ],
)
def test_a_trace_as_people_save_it(tmp_path, text):
    (tmp_path / "trace.csv").write_bytes(text.encode())
    assert read_calls(tmp_path / "trace.csv") == CALLS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1313", "1.000", "line 2: ContextTokens"),
        ("2023-11-16 18:15:47", "11/12/2023 18:15:47", "line 4: TIMESTAMP"),
        ("Generated", "", "no header row"),
    ],
)
def test_an_ambiguous_trace_is_refused(tmp_path, old, new, message):
    (tmp_path / "trace.csv").write_text(TRACE.replace(old, new))
    with pytest.raises(ValueError, match=message):
        read_calls(tmp_path / "trace.csv")


def test_a_damaged_trace_is_read_or_refused(tmp_path):
    rng, outcomes = random.Random(0), set()
    record = '{"timestamp": 10, "input_length": 41, "output_length": 2, "hash_ids": [7]}\n'
    for _ in range(400):
        name, text = rng.choice([("trace.csv", TRACE), ("trace.jsonl", record * 2)])
        damaged = bytearray(text.encode())
        damaged[rng.randrange(len(damaged))] = rng.choice(b'09e.,;-"\n\0\xff[')
        (tmp_path / name).write_bytes(damaged)
        try:
            outcomes.add(all(call.at >= 0 < call.input_len for call in read_calls(tmp_path / name)))
        except ValueError as error:
            outcomes.add(str(error).startswith(str(tmp_path / name)) and "refused")
    assert outcomes == {True, "refused"}
