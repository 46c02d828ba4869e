# Known-good calls for `twinllm parity`, which varies their arguments one at a time.

import datetime

import numpy as np

from twinllm import bindings
from twinllm.bindings import batch_manager, executor, kernels, moe, runtime, testing, userbuffers

bindings.KVCacheType("paged")
model = bindings.ModelConfig(64, 1, 2, 1, 4, 2, max_seq_len=32)
testing.ModelSpec().use_heads(4, 2, 16)

cache_config = executor.KvCacheConfig(enable_block_reuse=True, event_buffer_max_size=8)
cache = batch_manager.KVCacheManager(8, 4, 4, 32, kv_cache_config=cache_config)
capacity = batch_manager.CapacityScheduler(cache, executor.CapacitySchedulerPolicy.MAX_UTILIZATION)
micro = batch_manager.MicroBatchScheduler(capacity, 8)
sequence = batch_manager.LlmRequest(1, [1, 2, 3, 4, 5], 2, cache_salt="salt")
capacity.add_request(sequence)
capacity.schedule()
batch = micro.schedule()
scheduled = batch.sequences[0]
micro.commit([7])
cache.get_kv_cache_event_manager().get_latest_events(datetime.timedelta(0))

sampling = executor.SamplingConfig(temperature=0.5, top_k=2, seed=1, logit_bias={1: 0.5})
request = executor.Request([1, 2, 3], 2, sampling_config=sampling, stop_words=[[4, 5]])
request.max_tokens = 3
pool = np.zeros((8, 1, 2, 1, 4, 2), np.float32)
engine = executor.Executor(model, executor.ExecutorConfig(4, 8), pool)
engine.enqueue_request(request)
step = engine.next_step(0.0)
logits = np.ones((1, 64), np.float32)
kernels.sample(logits, step.sampling)
engine.finish_step(step)
engine.cancel_request(1)

out = np.zeros((1, 64), np.float32)
kernels.rms_norm(out, logits, None, 1e-6)
buffer = runtime.BufferManager().cpu([2, 3], bindings.DataType.INT32)

batch_manager.BlockCopy(batch_manager.BlockCopyKind.DEVICE_TO_HOST, 0, 1)
executor.KVCacheEvent(0, executor.KVCacheRemovedData([1]))
executor.TokenRangeRetentionConfig(0, 4, 50, datetime.timedelta(seconds=1))
kernels.AttentionPlan(pool[:, 0], 2, [1], [1], [[0]])
kernels.SamplingPlan(logits, [sampling])
runtime.MemoryCounters.instance()
batch_manager.RuntimeBuffers(model, pool, cache, 8)

batch_manager.CacheTransceiver("model", "here", 60.0)
balancer = moe.MoeLoadBalancer(moe.MoeLoadBalanceMetaInfo(3, 2, 2), 0.9)
balancer.record([1, 10, 1])
balancer.rebalance(4)
user_buffers = userbuffers.UserBuffersManager(bindings.WorldConfig(), 1024)
user_buffers.allocate_userbuffers(16)
userbuffers.SharedPool(64)
