#include "kv_cache/kv_cache_config.h"

#include "batch_manager/scheduler_config.h"
#include "bindings_common/api.h"

namespace twinllm::bindings {
namespace {

void bind_scheduler_config(Module& m) {
  Enum<CapacitySchedulerPolicy>(m, "CapacitySchedulerPolicy", "Which requests get KV blocks.")
      .member("MAX_UTILIZATION", CapacitySchedulerPolicy::kMaxUtilization)
      .member("GUARANTEED_NO_EVICT", CapacitySchedulerPolicy::kGuaranteedNoEvict)
      .member("STATIC_BATCH", CapacitySchedulerPolicy::kStaticBatch);
  Enum<ContextChunkingPolicy>(m, "ContextChunkingPolicy", "How prompts share a step's tokens.")
      .member("FIRST_COME_FIRST_SERVED", ContextChunkingPolicy::kFirstComeFirstServed)
      .member("EQUAL_PROGRESS", ContextChunkingPolicy::kEqualProgress);
  ValueClass<SchedulerConfig>(m, "SchedulerConfig", "The policies of the two schedulers.")
      .field("capacity_scheduler_policy", &SchedulerConfig::capacity_scheduler_policy,
             "Which requests get KV blocks.")
      .field("context_chunking_policy", &SchedulerConfig::context_chunking_policy,
             "How prompts share a step's tokens.");
}

void bind_cache_config(Module& m) {
  ValueClass<KvCacheConfig>(m, "KvCacheConfig", "How the KV cache reuses and keeps blocks.")
      .field("enable_block_reuse", &KvCacheConfig::enable_block_reuse,
             "Lets a request reuse the blocks of others, in a paged cache.")
      .field("max_tokens", &KvCacheConfig::max_tokens,
             "Uses no more of the pool than these tokens need.")
      .field("host_cache_size", &KvCacheConfig::host_cache_size,
             "Bytes of host memory for evicted blocks.")
      .field("secondary_offload_min_priority", &KvCacheConfig::secondary_offload_min_priority,
             "An evicted block of lower priority is dropped and not moved to the host.")
      .field("event_buffer_max_size", &KvCacheConfig::event_buffer_max_size,
             "The most events kept between two reads. 0 turns events off.")
      .field("enable_partial_reuse", &KvCacheConfig::enable_partial_reuse,
             "Reuses the matching start of a block too.")
      .field("copy_on_partial_reuse", &KvCacheConfig::copy_on_partial_reuse,
             "Copies a partly matching block that cannot be taken over.");
}

void bind_retention(Module& m) {
  using Range = TokenRangeRetentionConfig;
  ValueClass<Range>(m, "TokenRangeRetentionConfig", "The priority of a range of prompt tokens.")
      .field("token_start", &Range::token_start, "The first token of the range.")
      .field("token_end", &Range::token_end,
             "The first token after the range. None for the end of the prompt.")
      .field("priority", &Range::priority, "From 0 to 100. Lower is evicted first.")
      .field("duration_ms", &Range::duration_ms,
             "How long after its last use a block keeps the priority, as a timedelta or in "
             "seconds. None for ever.");
  ValueClass<KvCacheRetentionConfig>(m, "KvCacheRetentionConfig",
                                     "How hard the cache holds on to a request's blocks.")
      .field("token_range_retention_configs",
             &KvCacheRetentionConfig::token_range_retention_configs,
             "A block takes the highest priority of the ranges that touch it.")
      .field("decode_retention_priority", &KvCacheRetentionConfig::decode_retention_priority,
             "The priority of blocks that hold generated tokens only.")
      .field("decode_duration_ms", &KvCacheRetentionConfig::decode_duration_ms,
             "How long after their last use they keep it, as a timedelta or in seconds.");
}

void bind_stats(Module& m) {
  ValueClass<KvCacheStats>(m, "KvCacheStats", "The state of the pool, and totals since its start.")
      .field("max_num_blocks", &KvCacheStats::max_num_blocks, "The blocks on the device.")
      .field("free_num_blocks", &KvCacheStats::free_num_blocks,
             "Blocks that no request holds, empty or cached.")
      .field("used_num_blocks", &KvCacheStats::used_num_blocks, "Blocks that requests hold.")
      .field("tokens_per_block", &KvCacheStats::tokens_per_block, "The size of a block.")
      .field("alloc_total_blocks", &KvCacheStats::alloc_total_blocks,
             "Blocks given to requests, shared or not.")
      .field("alloc_new_blocks", &KvCacheStats::alloc_new_blocks, "Those of them that began empty.")
      .field("reused_blocks", &KvCacheStats::reused_blocks,
             "Context blocks found in the cache, whole or in part.")
      .field("missed_blocks", &KvCacheStats::missed_blocks, "Context blocks not found.")
      .field("cache_hit_rate", &KvCacheStats::cache_hit_rate,
             "The share of context blocks found, from 0 to 1.");
}

void bind(Module& m) {
  bind_scheduler_config(m);
  bind_cache_config(m);
  bind_retention(m);
  bind_stats(m);
}

const Registration kRegistration("executor", bind);

}  // namespace
}  // namespace twinllm::bindings
