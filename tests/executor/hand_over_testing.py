"""Toy engines that hand prompts to each other."""

import copy
import time

import torch
from toy_engine import Engine, greedy, model_config, new_pool, toy

from twinllm.bindings import executor as ex
from twinllm.bindings.batch_manager import CacheTransceiver

DEADLINE = 60
METRICS = ex.OutputConfig(return_perf_metrics=True)


class Peer(Engine):
    """Without a transport, the test itself moves the bytes."""

    def __init__(
        self, device="cpu", blocks=32, block_size=4, transport=None, transceiver=None, **config
    ):
        self.toy, self.steps_run = toy(device), []
        if transport is None:
            self.pool = new_pool(device, blocks, block_size)
            self.transceiver = transceiver or CacheTransceiver("toy", "nowhere")
        else:
            self.pool, self.transceiver = transport.pool.fill_(torch.nan), transport.transceiver
        limits = ex.ExecutorConfig(**{"max_batch_size": 8, "max_num_tokens": 32, **config})
        self.executor = ex.Executor(model_config(), limits, self.pool, self.transceiver)

    @property
    def used_blocks(self):
        self.run()
        return self.executor.get_current_stats().kv_cache_stats.used_num_blocks

    def run_until(self, condition):
        deadline = time.monotonic() + DEADLINE
        while not condition():
            assert time.monotonic() < deadline
            self.run(0.002)

    def result(self, request_id):
        self.run_until(lambda: self.executor.get_num_responses_ready(request_id))
        return self.final(request_id)

    def complete(self, request):
        return self.result(self.executor.enqueue_request(request))

    def prefill(self, request):
        """Returns the request that goes on from there."""
        context, generation = copy.copy(request), copy.copy(request)
        context.request_type = ex.RequestType.CONTEXT_ONLY
        generation.request_type = ex.RequestType.GENERATION_ONLY
        data = self.complete(context).context_phase_params.to_bytes()
        generation.context_phase_params = ex.ContextPhaseParams.from_bytes(data)
        return generation

    def ticket_request(self, tokens, max_tokens=6, **options):
        return self.prefill(greedy(tokens, max_tokens, output_config=METRICS, **options))

    def take_pull(self, request):
        """Queues a request with a ticket, and takes its pull as a transport would."""
        self.executor.enqueue_request(request)
        self.run()
        [pull] = self.transceiver.next_pulls(0)
        return pull

    def carry_out(self, pull, sender):
        sender.transceiver.claim(pull.ticket)
        self.pool[pull.destination_blocks] = sender.pool[pull.source_blocks]
        sender.transceiver.release(pull.ticket)
        self.transceiver.finish_pull(pull.request_id)
        return self.result(pull.request_id)
