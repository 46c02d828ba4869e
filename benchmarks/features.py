"""Time each feature of a request beside plain generation, on one model with random weights.

A row's share is its tokens a second over those of `plain` through the same interface. The shape
`tiny` computes almost nothing, so its CPU time is the host's cost. That time includes the HTTP
clients, which run in this process and parse nothing.
"""

import argparse
import asyncio
import itertools
import json
import string
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from twinllm import LLM, SamplingParams
from twinllm.bench.shapes import SHAPE_NAMES, config_folder, shape_folder
from twinllm.low_vram import LowVramMode

Settings = Mapping[str, Any]
# Completes the prompts, and reads all that comes back.
Interface = Callable[[list[list[int]], Settings], object]

TINY = {
    "model_type": "llama",
    "dtype": "float32",
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_attention_heads": 1,
    "vocab_size": 2048,
    "max_position_embeddings": 131072,
}
# Each starts as words of the vocabulary do, so text is held back, and none is ever completed.
STOPS = [f" {first}{second}!" for first, second in itertools.product("abcdefgh", repeat=2)]
FEATURES: dict[str, Settings] = {
    "plain": {},
    "top_p": {"top_p": 0.9},
    "penalties": {"repetition_penalty": 1.1, "presence_penalty": 0.5, "frequency_penalty": 0.5},
    "logit_bias": {"logit_bias": dict.fromkeys(range(100), 1.0)},
    "n=4": {"n": 4},
    "logprobs=0": {"logprobs": 0},
    "logprobs=5": {"logprobs": 5},
    "logprobs=20": {"logprobs": 20},
    "prompt_logprobs=1": {"prompt_logprobs": 1},
    "stop=4": {"stop": STOPS[:4]},
    "stop=64": {"stop": STOPS},
    "allowed_token_ids": {"allowed_token_ids": list(range(1000))},
    "bad_words": {"bad_words": ["a b", "c"]},
    "logits_processors": {"logits_processors": [lambda _, logits: logits]},
}
INTERFACES = ("generate", "stream", "async", "http", "http-stream")
WARM_UP_TOKENS = 2


def write_tokenizer(folder: Path) -> None:
    """Gives each id a word, so that text costs what it does with a real model."""
    config = json.loads((folder / "config.json").read_text())
    lengths = (itertools.product(string.ascii_lowercase, repeat=n) for n in itertools.count(1))
    words = itertools.islice(itertools.chain.from_iterable(lengths), config["vocab_size"])
    vocab = {"Ġ" + "".join(word): token for token, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(vocab, unk_token="Ġa"))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    kind = "Qwen2Tokenizer" if config["model_type"] == "qwen2" else "TokenizersBackend"
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind}))


@contextmanager
def in_process(llm: LLM, name: str) -> Iterator[Interface]:
    def generate(prompts: list[list[int]], settings: Settings) -> object:
        outputs = llm.generate(prompts, SamplingParams(**settings), use_tqdm=False)
        if len(outputs[0].outputs[0].token_ids) != settings["max_tokens"]:
            raise RuntimeError(f"a request ended early: {outputs[0].outputs[0].finish_reason}")
        return outputs

    def stream(prompts: list[list[int]], settings: Settings) -> object:
        return sum(1 for _ in llm.stream(prompts, SamplingParams(**settings)))

    async def read(prompt: list[int], settings: Settings) -> None:
        async for _ in llm.stream_async(prompt, SamplingParams(**settings)):
            pass

    async def tasks(prompts: list[list[int]], settings: Settings) -> None:
        await asyncio.gather(*(read(prompt, settings) for prompt in prompts))

    def a_task_each(prompts: list[list[int]], settings: Settings) -> object:
        return asyncio.run(tasks(prompts, settings))

    yield {"generate": generate, "stream": stream, "async": a_task_each}[name]


@contextmanager
def over_http(llm: LLM, name: str) -> Iterator[Interface]:
    import aiohttp
    import uvloop

    from twinllm.server.app import create_app
    from twinllm.server.listener import HttpServer, bind, prepare_process
    from twinllm.server.settings import ServerSettings

    async def post(session: aiohttp.ClientSession, body: Settings) -> None:
        async with session.post("/v1/completions", json=body) as response:
            if b'"finish_reason":"length"' not in (reply := await response.read()):
                raise RuntimeError(f"a request failed: {reply[-300:]!r}")

    async def clients(prompts: list[list[int]], settings: Settings) -> None:
        shared = {**settings, "stream": name == "http-stream"}
        async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(post(session, {"prompt": one, **shared}) for one in prompts))

    app = create_app(llm, ServerSettings(served_model_names=["features"]))
    prepare_process()
    with (
        bind("127.0.0.1", 0) as listener,
        HttpServer(app, listener, log_level="warning").running() as url,
    ):
        yield lambda prompts, settings: uvloop.run(clients(prompts, settings))


def is_offered(feature: str, interface: str) -> bool:
    if interface == "http-stream" and "prompt_logprobs" in FEATURES[feature]:
        return False
    return not (interface.startswith("http") and feature == "logits_processors")


def time_features(llm: LLM, name: str, args: argparse.Namespace, rng: np.random.Generator) -> None:
    def measure(settings: Settings, max_tokens: int) -> tuple[float, float]:
        """Tokens a second, and CPU microseconds a token. `n` samples take the place of prompts."""
        n = settings.get("n", 1)
        size = (max(args.batch // n, 1), args.input_len)
        prompts = rng.integers(llm.config.model.vocab_size, size=size).tolist()
        start, cpu_start = time.perf_counter(), time.process_time()
        run(prompts, {"temperature": 0.8, "max_tokens": max_tokens, "ignore_eos": True, **settings})
        tokens = len(prompts) * n * max_tokens
        cpu_seconds = time.process_time() - cpu_start
        return tokens / (time.perf_counter() - start), 1e6 * cpu_seconds / tokens

    plain_rate = 0.0
    with (over_http if name.startswith("http") else in_process)(llm, name) as run:
        for feature in dict.fromkeys(["plain", *args.features]):
            if is_offered(feature, name):
                measure(FEATURES[feature], WARM_UP_TOKENS)
                runs = [measure(FEATURES[feature], args.output_len) for _ in range(args.repeat)]
                rate, micros = np.median(runs, axis=0)
                plain_rate = plain_rate or rate
                share = rate / plain_rate
                print(f"{name:13}{feature:19}{rate:9,.0f}{share:7.0%}{micros:15.1f}", flush=True)


def model_folder(shape: str, positions: int, mode: LowVramMode) -> AbstractContextManager[Path]:
    return config_folder(TINY) if shape == "tiny" else shape_folder(shape, positions, mode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_shape = "qwen3-0.6b" if torch.cuda.is_available() else "tiny"
    parser.add_argument("--shape", choices=["tiny", *SHAPE_NAMES], default=default_shape)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=["generate"])
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--batch", type=int, default=64, help="sequences at once")
    parser.add_argument("--input-len", type=int, default=64)
    parser.add_argument("--output-len", type=int, default=64)
    parser.add_argument("--repeat", type=int, default=1, help="runs of each; the median is shown")
    parser.add_argument("--options", type=json.loads, default={}, help="LLM's, as a JSON object")
    args = parser.parse_args()

    mode, positions = LowVramMode(), args.input_len + args.output_len
    rng = np.random.default_rng(0)
    # No larger steps than the runs need, since each size of step has a graph to capture.
    limits = {"max_num_seqs": max(args.batch, 4), "max_model_len": positions}
    with model_folder(args.shape, positions, mode) as folder:
        write_tokenizer(folder)
        with LLM(folder, load_format="dummy", **limits | args.options) as llm:
            mode.announce()
            print(f"{args.shape} on {llm.config.device}, {args.batch} sequences of", end=" ")
            print(f"{args.input_len} + {args.output_len} tokens")
            print("interface    feature             tokens/s  share  CPU µs/token")
            for name in args.interfaces:
                time_features(llm, name, args, rng)


if __name__ == "__main__":
    main()
