"""Time twinllm, transformers and llama.cpp on this CPU, on one workload and in one run.

Figures are output tokens a second over the whole call, prefill included: the best of several runs
on fresh random prompts, after a warm-up. Decoding is greedy. llama.cpp is timed by its own
llama-batched-bench, which does not sample. Without --gguf, the `gguf` package converts the model to
each unquantized type, since the fastest of them depends on the CPU.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.table import Table
from rich.text import Text
from transformers import AutoModelForCausalLM

from twinllm import LLM, SamplingParams
from twinllm.low_vram import LowVramMode

GGUF_TYPES = ("F32", "F16", "BF16")


@dataclass(frozen=True)
class Workload:
    batches: list[int]
    input_len: int
    output_len: int
    repeat: int

    def rates(self, generate: Callable[[torch.Tensor, int], int], vocab_size: int) -> list[float]:
        """`generate(prompts, max_tokens)` returns the number of tokens that it made."""

        def rate(batch: int, output_len: int) -> float:
            prompts = torch.randint(vocab_size, (batch, self.input_len))
            start = time.perf_counter()
            tokens = generate(prompts, output_len)
            seconds = time.perf_counter() - start
            if tokens != batch * output_len:
                raise RuntimeError(f"got {tokens} tokens instead of {batch * output_len}")
            return tokens / seconds

        def best_rate(batch: int) -> float:
            rate(batch, 2)
            return max(rate(batch, self.output_len) for _ in range(self.repeat))

        return [best_rate(batch) for batch in self.batches]


def time_twinllm(name: str, dtype: str, workload: Workload) -> list[float]:
    with LLM(name, device="cpu", dtype=dtype, generation_config="vllm", low_vram=False) as llm:

        def generate(prompts: torch.Tensor, max_tokens: int) -> int:
            params = SamplingParams(temperature=0, max_tokens=max_tokens, ignore_eos=True)
            outputs = llm.generate(prompts.tolist(), params)
            return sum(len(output.outputs[0].token_ids) for output in outputs)

        return workload.rates(generate, llm.config.model.vocab_size)


def time_transformers(model: Any, workload: Workload) -> list[float]:
    def generate(prompts: torch.Tensor, max_tokens: int) -> int:
        sequences = model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            do_sample=False,
            min_new_tokens=max_tokens,
            max_new_tokens=max_tokens,
            pad_token_id=0,
        )
        return int(sequences.numel() - prompts.numel())

    return workload.rates(generate, model.config.vocab_size)


def time_llama_cpp(programs: Path, gguf_file: Path, workload: Workload) -> list[float]:
    context = max(workload.batches) * (workload.input_len + workload.output_len)
    options = {
        "--model": gguf_file,
        "--threads": torch.get_num_threads(),
        "--n-gpu-layers": 0,
        "--ctx-size": context,
        "-npp": workload.input_len,
        "-ntg": workload.output_len - 1,  # The prompt's own step gives the first token.
        "-npl": ",".join(map(str, workload.batches * workload.repeat)),
        "--output-format": "jsonl",
    }
    command = [
        programs / "llama-batched-bench",
        *(part for pair in options.items() for part in pair),
    ]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"llama-batched-bench failed:\n{result.stderr[-2000:]}")
    runs = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    return [
        batch * workload.output_len / min(run["t"] for run in runs if run["pl"] == batch)
        for batch in workload.batches
    ]


def write_gguf(model: Any, type_name: str, path: Path) -> None:
    """Good for timing only: it has no tokenizer, and heads keep transformers' element order."""
    import gguf

    config = model.config
    if config.model_type != "llama":
        raise ValueError(f"only llama models are converted, not {config.model_type}; pass --gguf")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        stored = gguf.GGMLQuantizationType[type_name if weight.ndim == 2 else "F32"]
        data = gguf.quantize(weight.detach().float().numpy(), stored)
        writer.add_tensor(str(names.get_name(name, (".weight", ".bias"))), data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def time_engines(args: argparse.Namespace) -> Iterator[tuple[str, list[float]]]:
    workload = Workload(args.batches, args.input_len, args.output_len, args.repeat)
    yield f"twinllm, {args.dtype}", time_twinllm(args.model, args.dtype, workload)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=args.dtype)
    yield f"transformers, {args.dtype}", time_transformers(model, workload)
    if args.gguf:
        yield f"llama.cpp, {args.gguf.name}", time_llama_cpp(args.llama_cpp, args.gguf, workload)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        for type_name in GGUF_TYPES:
            write_gguf(model, type_name, path)
            yield f"llama.cpp, {type_name}", time_llama_cpp(args.llama_cpp, path, workload)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--gguf", type=Path, help="the same model for llama.cpp")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--input-len", type=int, default=128)
    parser.add_argument("--output-len", type=int, default=64)
    parser.add_argument("--repeat", type=int, default=3)
    args = parser.parse_args()
    if not (args.llama_cpp / "llama-batched-bench").is_file():
        parser.error(f"{args.llama_cpp} has no llama-batched-bench")
    return args


def main() -> None:
    args = parse_args()
    LowVramMode().announce()  # Nothing here touches a GPU.
    results = dict(time_engines(args))
    ours = next(iter(results.values()))
    table = Table(
        "Engine",
        *(f"Batch {batch}" for batch in args.batches),
        title=f"{args.input_len} in, {args.output_len} out, {torch.get_num_threads()} threads",
        caption="Output tokens a second (twinllm's speed-up)",
    )
    for engine, rates in results.items():
        cells = (f"{rate:.1f} ({own / rate:.1f}x)" for rate, own in zip(rates, ours, strict=True))
        table.add_row(Text(engine), *cells)
    Console().print(table)


if __name__ == "__main__":
    main()
