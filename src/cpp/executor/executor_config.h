#pragma once

#include <cstdint>
#include <optional>

#include "base/world_config.h"
#include "batch_manager/scheduler_config.h"
#include "kv_cache/kv_cache_config.h"

namespace twinllm {

inline constexpr int32_t kMaxNumTokens = 1 << 22;

struct ExecutorConfig {
  /// The most sequences that run at once.
  int32_t max_batch_size = 256;
  /// The most tokens in one step.
  int32_t max_num_tokens = 8192;
  SchedulerConfig scheduler_config;
  KvCacheConfig kv_cache_config;
  /// The most steps in flight, 1 or 2. Empty for 2 on a GPU and 1 on a CPU.
  std::optional<int32_t> overlap_depth;
  /// Pads steps that have no graph to a bucket too, for a model compiled for fixed shapes.
  bool pad_steps = false;
  /// The statistics of this many steps are kept between two reads.
  int32_t iter_stats_max_iterations = 1000;
  /// With several ranks, rank 0 schedules and describes each step, and the others replay it.
  WorldConfig world_config;

  bool operator==(const ExecutorConfig&) const = default;
  void validate() const;
};

}  // namespace twinllm
