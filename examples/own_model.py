"""Your own torch model under twinllm's Executor: batching, paged KV cache and sampler included.

python examples/own_model.py [cpu|cuda]
"""

import sys
import threading

import torch
from torch import nn
from torch.utils.dlpack import from_dlpack

from twinllm.bindings import ModelConfig, kernels
from twinllm.bindings.executor import Executor, ExecutorConfig, Request, SamplingConfig, Step

CONFIG = ModelConfig(
    vocab_size=256,
    num_layers=2,
    num_heads=2,
    num_kv_heads=2,
    hidden_size=128,
    head_size=64,
    max_seq_len=128,
)
NUM_BLOCKS, BLOCK_SIZE = 32, 16


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, x: torch.Tensor, cache: torch.Tensor, step: Step) -> torch.Tensor:
        attended = torch.empty_like(x)
        # Writes the new keys and values to the cache, then attends to each token's own sequence.
        kernels.attention(attended, self.qkv(x), cache, step.attention, CONFIG.head_size**-0.5)
        x = x + attended
        x += self.mlp(x)
        return x


class Model(nn.Module):
    """A step is one flat run of tokens from many sequences, so there is no batch dimension."""

    def __init__(self, width: int = CONFIG.hidden_size) -> None:
        super().__init__()
        self.tokens = nn.Embedding(CONFIG.vocab_size, width)
        self.positions = nn.Embedding(CONFIG.max_seq_len, width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(CONFIG.num_layers))
        self.head = nn.Linear(width, CONFIG.vocab_size)

    def forward(self, step: Step, pool: torch.Tensor) -> torch.Tensor:
        x = self.tokens(from_dlpack(step.input_ids))
        x += self.positions(from_dlpack(step.positions))
        for index, layer in enumerate(self.layers):
            x = layer(x, pool[:, index], step)
        logits: torch.Tensor = self.head(x[from_dlpack(step.logit_rows)])
        return logits


@torch.inference_mode()
def run_steps(executor: Executor, model: Model, pool: torch.Tensor) -> None:
    try:
        while (step := executor.next_step()) is not None:
            kernels.sample(model(step, pool), step.sampling)
            executor.finish_step(step)
    except Exception as error:
        executor.fail(repr(error))  # Readers would otherwise wait for ever.


def generate(model: Model, prompts: list[list[int]], max_tokens: int) -> list[list[int]]:
    pool = model.head.weight.new_empty(
        NUM_BLOCKS, CONFIG.num_layers, 2, CONFIG.num_kv_heads, BLOCK_SIZE, CONFIG.head_size
    )
    greedy = SamplingConfig(temperature=0)
    with Executor(CONFIG, ExecutorConfig(max_batch_size=8, max_num_tokens=64), pool) as executor:
        thread = threading.Thread(target=run_steps, args=(executor, model, pool))
        thread.start()
        ids = executor.enqueue_requests(
            [Request(prompt, max_tokens, sampling_config=greedy) for prompt in prompts]
        )
        results = [executor.await_responses(request_id)[0].result for request_id in ids]
    thread.join()
    return [result.output_token_ids[0] for result in results]


if __name__ == "__main__":
    torch.manual_seed(0)
    texts = ["Hello", "The weights are random, so expect noise"]
    model = Model().to(sys.argv[1] if len(sys.argv) > 1 else "cpu")
    outputs = generate(model, [list(text.encode()) for text in texts], max_tokens=8)
    for text, tokens in zip(texts, outputs, strict=True):
        print(f"{text!r} -> {tokens}")
