#include "executor/executor_config.h"

#include "base/error.h"

namespace twinllm {
namespace {

constexpr int32_t kMaxBatchSize = 1 << 16;
constexpr int32_t kMaxIterations = 1 << 20;

}  // namespace

void ExecutorConfig::validate() const {
  require(max_batch_size >= 1 && max_batch_size <= kMaxBatchSize,
          "max_batch_size (max_num_seqs) must be from 1 to ", kMaxBatchSize, ", got ",
          max_batch_size);
  require(max_num_tokens >= 1 && max_num_tokens <= kMaxNumTokens,
          "max_num_tokens (max_num_batched_tokens) must be from 1 to ", kMaxNumTokens, ", got ",
          max_num_tokens);
  const int32_t depth = overlap_depth.value_or(1);
  require(depth == 1 || depth == 2, "overlap_depth must be 1, 2 or None, got ", depth);
  require(iter_stats_max_iterations >= 0 && iter_stats_max_iterations <= kMaxIterations,
          "iter_stats_max_iterations must be from 0 to ", kMaxIterations, ", got ",
          iter_stats_max_iterations);
  scheduler_config.validate();
  kv_cache_config.validate();
  world_config.validate();
}

}  // namespace twinllm
