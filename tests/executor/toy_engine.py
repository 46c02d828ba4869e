"""A two-layer model under an Executor, and the same model in plain torch as the reference."""

import contextlib
import functools
import gc
import threading

import torch

from twinllm.bindings import KVCacheType, ModelConfig, kernels
from twinllm.bindings import executor as ex

VOCAB, LAYERS, HEADS, HEAD, POSITIONS = 96, 2, 2, 64, 4096
HIDDEN = HEADS * HEAD
SCALE = HEAD**-0.5


class Toy:
    def __init__(self, device):
        generator = torch.Generator().manual_seed(0)

        def weight(*shape, gain=1.0):
            return (torch.randn(*shape, generator=generator) * gain).to(device)

        self.embedding = weight(VOCAB, HIDDEN)
        self.position = weight(POSITIONS, HIDDEN)
        self.qkv = weight(LAYERS, HIDDEN, HIDDEN + 2 * HEAD, gain=HIDDEN**-0.5)
        self.head = weight(HIDDEN, VOCAB, gain=0.04)

    def logits(self, step, pool):
        ids, positions, rows = map(
            torch.from_dlpack, (step.input_ids, step.positions, step.logit_rows)
        )
        x = self.embedding[ids] + self.position[positions]
        for layer in range(LAYERS):
            out = torch.zeros_like(x)
            kernels.attention(out, x @ self.qkv[layer], pool[:, layer], step.attention, SCALE)
            x = x + 2 * out
        return x[rows] @ self.head

    def reference_logits(self, tokens):
        x = self.embedding[tokens] + self.position[: len(tokens)]
        for layer in range(LAYERS):
            *queries, key, value = (x @ self.qkv[layer]).split(HEAD, dim=1)
            attend = torch.nn.functional.scaled_dot_product_attention
            x = x + 2 * torch.cat([attend(q, key, value, is_causal=True) for q in queries], dim=1)
        return x @ self.head


toy = functools.cache(Toy)


def reference(prompt, count):
    """The greedy continuation, with no cache."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(toy("cpu").reference_logits(tokens)[-1].argmax()))
    return tokens[len(prompt) :]


def prompt(length, seed=0):
    return torch.randint(VOCAB, (length,), generator=torch.Generator().manual_seed(seed)).tolist()


def greedy(tokens, max_tokens, **options):
    return ex.Request(
        tokens, max_tokens, sampling_config=ex.SamplingConfig(temperature=0), **options
    )


def model_config(max_seq_len=64, kv_cache_type=KVCacheType.PAGED):
    return ModelConfig(
        VOCAB, LAYERS, HEADS, 1, HIDDEN, HEAD, max_seq_len=max_seq_len, kv_cache_type=kv_cache_type
    )


def new_pool(device, blocks, block_size=4):
    """Full of NaN, so that reading what was never written shows."""
    return torch.full((blocks, LAYERS, 2, 1, block_size, HEAD), torch.nan, device=device)


class Engine:
    """With `graphs`, a GPU captures every bucket, and a CPU pads its steps to the same buckets."""

    def __init__(self, device, graphs=False, blocks=64, block_size=4, model=None, **config):
        config = {"max_batch_size": 8, "max_num_tokens": 32, "pad_steps": graphs, **config}
        self.toy = toy(device)
        self.pool = new_pool(device, blocks, block_size)
        self.executor = ex.Executor(model or model_config(), ex.ExecutorConfig(**config), self.pool)
        self.graphs = []
        self.steps_run = []
        if graphs and device == "cuda":
            gc.collect()  # Freeing an earlier engine's graphs would spoil a capture.
            for bucket in self.executor._graph_buckets():
                self.capture(bucket)

    def capture(self, bucket):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self.run_model(self.executor._capture_step(bucket, stream.cuda_stream))
            stream.synchronize()
            graph.capture_begin()
            try:
                logits = self.run_model(self.executor._capture_step(bucket, stream.cuda_stream))
            finally:
                graph.capture_end()
        self.executor._add_graph(bucket, graph.raw_cuda_graph_exec(), logits)
        self.graphs.append(graph)

    def process(self, row, logits):
        """Tests replace this to edit a row of logits."""

    def run_model(self, step):
        if step.has_graph:
            logits = torch.from_dlpack(self.executor._launch_graph(step))
        else:
            logits = self.toy.logits(step, self.pool)
        for row in step.rows_to_process:
            self.process(row, logits[row.row])
        kernels.sample(logits, step.sampling)
        return logits

    def step(self, timeout=0):
        if (step := self.executor.next_step(timeout)) is None:
            return False
        self.run_model(step)
        self.executor.finish_step(step)
        self.steps_run.append(step.bucket)
        return True

    def run(self, timeout=0):
        while self.step(timeout):
            pass

    def final(self, request_id):
        [response] = self.executor.await_responses(request_id, 0)
        assert response.result.is_final
        return response.result

    def generate(self, *requests):
        ids = self.executor.enqueue_requests(requests)
        self.run()
        self.assert_idle()
        return [self.final(request_id) for request_id in ids]

    def tokens(self, *requests):
        return [result.output_token_ids[0] for result in self.generate(*requests)]

    def assert_idle(self):
        stats = self.executor.get_current_stats()
        assert (stats.num_active_requests, stats.num_queued_requests) == (0, 0)
        assert stats.kv_cache_stats.used_num_blocks == 0

    @contextlib.contextmanager
    def in_background(self):
        thread = threading.Thread(target=self.run, args=(None,), daemon=True)
        thread.start()
        with self.executor:
            yield self.executor
        thread.join(30)
        assert not thread.is_alive()
