"""One process computes the prompts, and another generates from their KV blocks.

python examples/prefill_decode.py [MODEL [cpu|cuda]]
"""

import base64
import subprocess
import sys

from twinllm import LLM, KVTransferConfig, SamplingParams

PROMPTS = ["The capital of France is", "One, two, three,"]
PARAMS = SamplingParams(temperature=0, max_tokens=16)


def start(role: str, model: str, device: str) -> LLM:
    # Small pools, so that both engines fit on one GPU.
    return LLM(
        model,
        device=device,
        kv_transfer=KVTransferConfig(role),
        num_kv_blocks=64,
        max_num_seqs=4,
        max_num_batched_tokens=64,
    )


def prefill(model: str, device: str) -> None:
    """Prints a ticket for each prompt. Any private channel can carry them."""
    with start("prefill", model, device) as llm:
        for output in llm.prefill(PROMPTS, PARAMS):
            assert output.ticket is not None
            print(base64.b64encode(output.ticket).decode(), flush=True)
        # The blocks go with this engine, so it stays until they have been pulled.
        llm.get_cache_transceiver().check_context_transfer_status()


def decode(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", device: str = "auto") -> None:
    command = [sys.executable, __file__, "--prefill", model, device]
    with (
        start("decode", model, device) as llm,
        subprocess.Popen(command, stdout=subprocess.PIPE) as peer,
    ):
        assert peer.stdout is not None
        tickets = [base64.b64decode(peer.stdout.readline()) for _ in PROMPTS]
        outputs = llm.generate([{"ticket": ticket} for ticket in tickets], PARAMS)
    for prompt, output in zip(PROMPTS, outputs, strict=True):
        print(f"{prompt!r} -> {output.error or output.outputs[0].text!r}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--prefill"]:
        prefill(*sys.argv[2:])
    else:
        decode(*sys.argv[1:])
