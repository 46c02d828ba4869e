#pragma once

#include <cstdint>

#include "base/model_config.h"
#include "base/tensor_view.h"
#include "batch_manager/kv_cache_manager.h"
#include "executor/executor_config.h"
#include "executor/step_bucket.h"

namespace twinllm {

/// Scoring a prompt takes a row of logits for each token, so such steps get fewer prompt tokens.
inline constexpr int32_t kMaxScoredTokens = 1024;

/// The sizes of the cache that an executor keeps over `kv_pool`. Refuses a bad config or pool.
KvCacheShape cache_shape(const ModelConfig& model, const ExecutorConfig& config,
                         const TensorView& kv_pool);

/// Whether a prompt may take several steps.
bool can_chunk(const KvCacheShape& cache);

/// No step has more tokens, sequences or rows of logits than this.
StepBucket largest_step(const ExecutorConfig& config, const KvCacheShape& cache);

}  // namespace twinllm
