"""A step loop of your own over twinllm's schedulers and KV cache manager, with no Executor.

python examples/own_loop.py [cpu|cuda]
"""

import sys

import torch
from own_model import BLOCK_SIZE, CONFIG, Model

from twinllm.bindings.batch_manager import (
    CapacityScheduler,
    KVCacheManager,
    LlmRequest,
    MicroBatchScheduler,
    RuntimeBuffers,
)
from twinllm.bindings.executor import CapacitySchedulerPolicy

MAX_NUM_TOKENS = 32


@torch.inference_mode()
def generate(
    model: Model, prompts: list[list[int]], max_tokens: int, num_blocks: int
) -> list[LlmRequest]:
    # Torch owns the memory. The cache manager only hands out the ids of its blocks.
    pool = model.head.weight.new_empty(
        num_blocks, CONFIG.num_layers, 2, CONFIG.num_kv_heads, BLOCK_SIZE, CONFIG.head_size
    )
    cache = KVCacheManager(
        num_blocks, BLOCK_SIZE, max_num_sequences=8, max_seq_len=CONFIG.max_seq_len
    )
    capacity = CapacityScheduler(cache, CapacitySchedulerPolicy.MAX_UTILIZATION)
    micro_batches = MicroBatchScheduler(capacity, MAX_NUM_TOKENS)
    buffers = RuntimeBuffers(CONFIG, pool, cache, MAX_NUM_TOKENS)

    requests = [LlmRequest(index, prompt, max_tokens) for index, prompt in enumerate(prompts)]
    for request in requests:
        capacity.add_request(request)

    while capacity.has_requests:
        capacity.schedule()  # Who holds blocks: it admits, and pauses if the pool runs out.
        batch = micro_batches.schedule()  # Who computes which tokens.
        buffers.prepare(batch)  # Block copies, input ids and the attention plan.
        logits = model(buffers, pool)
        micro_batches.commit(logits.argmax(dim=-1).tolist())
    return requests


if __name__ == "__main__":
    torch.manual_seed(0)
    texts = [f"The weights are random, so expect noise from {name}" for name in ("A", "B", "C")]
    model = Model().to(sys.argv[1] if len(sys.argv) > 1 else "cpu")
    prompts = [list(text.encode()) for text in texts]
    for request in generate(model, prompts, max_tokens=8, num_blocks=6):
        print(
            f"request {request.request_id}: {request.get_generated_tokens()}, "
            f"{request.prepopulated_prompt_len} tokens reused, {request.num_pauses} pauses"
        )
