"""One LLM prefills and another decodes."""

import asyncio
import json
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from tiny_models import gathered, greedy, prompt_of, tokens_of
from twinllm import LLM, KVTransferConfig, SamplingParams
from twinllm.cli import app

PREFILL, DECODE = KVTransferConfig("prefill"), KVTransferConfig("decode")
EXAMPLE = Path(__file__).parents[2] / "examples" / "prefill_decode.py"
PEER = """
import json, sys
from twinllm import LLM, KVTransferConfig, SamplingParams

limits = dict(block_size=4, num_kv_blocks=512, max_num_seqs=8, max_num_batched_tokens=32)
llm = LLM(sys.argv[1], device=sys.argv[2], kv_transfer=KVTransferConfig("prefill"), **limits)
for line in sys.stdin:
    prompt, settings = json.loads(line)
    print(llm.prefill([prompt], SamplingParams(**settings))[0].ticket.hex(), flush=True)
"""


def tickets_of(outputs):
    return [{"ticket": output.ticket} for output in outputs]


def mapped_pools():
    return Path("/proc/self/maps").read_text().count("memfd:twinllm")


def test_another_process_prefills_until_it_hangs_and_is_killed(
    make_llm, model_folder, device, reference
):
    command = [sys.executable, "-c", PEER, str(model_folder), device]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def prefill(prompt, **settings):
            print(json.dumps([prompt, settings]), file=peer.stdin, flush=True)
            return {"ticket": bytes.fromhex(peer.stdout.readline())}

        try:
            llm, before = make_llm(kv_transfer=DECODE), mapped_pools()
            by_gloo = make_llm(kv_transfer=KVTransferConfig("decode", direct=False))
            for decoder in (llm, by_gloo):
                for seed, settings in enumerate(
                    [{"temperature": 0}, {"temperature": 1, "seed": 3}]
                ):
                    prompt, params = prompt_of(45, seed), SamplingParams(**settings)
                    [output] = decoder.generate(prefill(prompt, **settings), params)
                    assert output.error is None
                    assert output.outputs == reference(prompt, params).outputs
                    assert output.metrics.kv_cache_size > 0
            assert mapped_pools() == before + 1

            hung, orphan = (prefill(prompt_of(20, seed)) for seed in (5, 6))
            peer.send_signal(signal.SIGSTOP)
            while Path(f"/proc/{peer.pid}/stat").read_text().split()[2] != "T":
                time.sleep(0.001)
            waiting = llm.stream(hung, greedy())
            assert (
                llm.generate([prompt_of(9)], greedy())[0].outputs
                == reference(prompt_of(9), greedy()).outputs
            )
        finally:
            peer.kill()
    [failed] = gathered(waiting)
    late, other = llm.generate([orphan, prompt_of(9, 1)], greedy())
    for output in (failed, late):
        assert "did not come from the engine at 127.0.0.1" in output.error
        assert output.outputs[0].finish_reason == "error"
    assert other.outputs == reference(prompt_of(9, 1), greedy()).outputs
    deadline = time.monotonic() + 60
    while mapped_pools() > before:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_text_streams_stops_and_logprobs_carry_over(make_llm, reference):
    sender, receiver = make_llm(kv_transfer=PREFILL), make_llm(kv_transfer=DECODE)
    text = "hello world, the other world says"
    whole = reference(text, greedy(12)).outputs[0]
    sampled = SamplingParams(temperature=1, n=3, seed=1, logprobs=2, cache_salt="tenant")
    for params in (
        greedy(12, stop=whole.text[4:6]),
        greedy(stop_token_ids=whole.token_ids[:1]),
        sampled,
    ):
        expected = reference(text, params)
        [first] = asyncio.run(sender.prefill_async(text, params))
        assert tokens_of([first]) == [ids[:1] for ids in tokens_of([expected])]
        assert repr(first.ticket) not in repr(first)
        [output] = gathered(receiver.stream({"ticket": first.ticket}, params))
        assert output.prompt_token_ids == expected.prompt_token_ids
        for ours, theirs in zip(output.outputs, expected.outputs, strict=True):
            assert (ours.text, ours.finish_reason) == (theirs.text, theirs.finish_reason)
            assert ours.cumulative_logprob == pytest.approx(theirs.cumulative_logprob, abs=0.05)

    secret = prompt_of(16, 9)
    receiver.generate(tickets_of(sender.prefill({"prompt_token_ids": secret, "cache_salt": "a"})))
    assert receiver.generate([secret], greedy(1))[0].num_cached_tokens == 0


def test_a_ticket_of_other_weights_or_settings_is_refused(make_llm, model_folder, tmp_path):
    sender = make_llm(kv_transfer=PREFILL, enforce_eager=True)
    [output] = sender.prefill([prompt_of(9)])
    tuned = shutil.copytree(model_folder, tmp_path / "tuned")
    weights = {
        name: tensor.clone() for name, tensor in load_file(tuned / "model.safetensors").items()
    }
    next(tensor for name, tensor in weights.items() if "down_proj" in name)[3, 5] += 1
    save_file(weights, tuned / "model.safetensors")
    for folder, options, cause in (
        (tuned, {}, "another model"),
        (model_folder, {"load_format": "dummy"}, "another model"),
        (model_folder, {"hf_overrides": {"rms_norm_eps": 0.1}}, "another model"),
        (model_folder, {"block_size": 8}, "another layout"),
        (model_folder, {"dtype": "float16"}, "another layout"),
    ):
        receiver = make_llm(folder, kv_transfer=DECODE, enforce_eager=True, **options)
        with pytest.raises(ValueError, match=f"prompt 1: .*{cause}"):
            receiver.generate([[5], {"ticket": output.ticket}])
    twin = make_llm(
        shutil.copytree(model_folder, tmp_path / "twin"), kv_transfer=DECODE, enforce_eager=True
    )
    assert twin.generate(tickets_of([output]))[0].error is None


def test_misuse_is_named(make_llm, model_folder):
    sender = make_llm(kv_transfer=PREFILL, num_kv_blocks=16, enforce_eager=True)
    with pytest.raises(ValueError, match="hold 18 KV blocks, but the pool has 16"):
        sender.prefill([prompt_of(24, seed) for seed in range(3)])
    outputs = sender.prefill([[*prompt_of(24), last] for last in range(3, 9)])
    assert all(sender.cancel_ticket(output.ticket) for output in outputs)
    with pytest.raises(TypeError, match="prompt 0: a ticket is the bytes"):
        sender.generate({"ticket": None})
    with pytest.raises(ValueError, match=r"prompt 0: .* cut short"):
        sender.generate({"ticket": outputs[0].ticket[:-9]})
    with pytest.raises(ValueError, match="kv_transfer"):
        make_llm(enforce_eager=True).prefill([5])
    with pytest.raises(TypeError, match="KVTransferConfig"):
        LLM(model_folder, kv_transfer="prefill")
    with pytest.raises(ValueError, match="tensor_parallel_size=1"):
        LLM(model_folder, kv_transfer=PREFILL, tensor_parallel_size=2)


def test_the_example_prints_a_single_engines_text(model_folder, device, reference, capsys):
    example = runpy.run_path(str(EXAMPLE))
    example["decode"](str(model_folder), device)
    assert capsys.readouterr().out.splitlines() == [
        f"{text!r} -> {reference(text, example['PARAMS']).outputs[0].text!r}"
        for text in example["PROMPTS"]
    ]


def test_bench_transfer_reports_three_rates(device):
    command = f"bench transfer --device {device} --tokens 70 --layers 1 --rounds 2 --json"
    result = CliRunner().invoke(app, command.split())
    assert result.exit_code == 0, result.output
    report = json.loads(result.output)
    assert report["bytes"] == 96 * 4096
    assert all(f"{key}_gb_per_s" in report for key in ("copy", "pull", "hand_over"))
