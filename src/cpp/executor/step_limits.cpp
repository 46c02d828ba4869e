#include "executor/step_limits.h"

#include <algorithm>

#include "executor/kv_pool.h"

namespace twinllm {

KvCacheShape cache_shape(const ModelConfig& model, const ExecutorConfig& config,
                         const TensorView& kv_pool) {
  config.validate();
  const AttentionShape pool = describe_pool(model, kv_pool);
  KvCacheShape shape{.num_blocks = pool.num_blocks,
                     .tokens_per_block = pool.block_size,
                     .max_num_sequences = std::min(config.max_batch_size, config.max_num_tokens),
                     .max_seq_len = model.max_seq_len,
                     .bytes_per_block = model.kv_bytes_per_token() * pool.block_size,
                     .kv_cache_type = model.kv_cache_type};
  if (!can_chunk(shape)) {
    shape.max_seq_len = std::min(model.max_seq_len, config.max_num_tokens + 1);
  }
  return shape;
}

bool can_chunk(const KvCacheShape& cache) {
  return cache.kv_cache_type != KVCacheType::kDisabled;
}

StepBucket largest_step(const ExecutorConfig& config, const KvCacheShape& cache) {
  const int32_t sequences = cache.max_num_sequences;
  const auto tokens = static_cast<int32_t>(
      std::min<int64_t>(config.max_num_tokens, int64_t{sequences} * cache.max_seq_len));
  const int32_t rows = can_chunk(cache) ? std::min(tokens, sequences + kMaxScoredTokens) : tokens;
  return {tokens, sequences, rows, false};
}

}  // namespace twinllm
