#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <vector>

#include "kv_cache/kv_cache_config.h"

namespace twinllm {

/// One step, and the executor's occupancy after it. Each sample counts as a request.
struct IterationStats {
  int64_t iter = 0;
  /// To the step's commit, from its planning or the commit before it, whichever is later.
  double iter_latency_ms = 0;
  int32_t num_active_requests = 0;
  int64_t num_queued_requests = 0;
  int32_t num_context_requests = 0;
  int32_t num_gen_requests = 0;
  int32_t num_paused_requests = 0;
  int32_t num_completed_requests = 0;
  int32_t num_ctx_tokens = 0;
  bool used_graph = false;
  KvCacheStats kv_cache_stats;

  bool operator==(const IterationStats&) const = default;
};

/// The statistics of the latest steps. Safe from any thread.
class StatsLog {
 public:
  explicit StatsLog(int32_t max_size) : max_size_(max_size) {}

  void set_current(const IterationStats& stats) {
    const std::scoped_lock lock(mutex_);
    current_ = stats;
  }
  [[nodiscard]] IterationStats current() const {
    const std::scoped_lock lock(mutex_);
    return current_;
  }

  void push(const IterationStats& stats) {
    const std::scoped_lock lock(mutex_);
    current_ = stats;
    steps_.push_back(stats);
    if (steps_.size() > max_size_) {
      steps_.pop_front();
    }
  }
  std::vector<IterationStats> take() {
    std::deque<IterationStats> steps;
    {
      const std::scoped_lock lock(mutex_);
      steps.swap(steps_);
    }
    return {steps.begin(), steps.end()};
  }

 private:
  mutable std::mutex mutex_;
  std::deque<IterationStats> steps_;
  IterationStats current_;
  size_t max_size_;
};

}  // namespace twinllm
