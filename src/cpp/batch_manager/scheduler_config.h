#pragma once

#include <cstdint>

namespace twinllm {

enum class CapacitySchedulerPolicy : uint8_t {
  /// Budgets one step, and pauses the request started last when blocks run out.
  kMaxUtilization,
  /// Sets aside the worst case of each running request.
  kGuaranteedNoEvict,
  /// As `kGuaranteedNoEvict`, but admits only while nothing is generating.
  kStaticBatch,
};

enum class ContextChunkingPolicy : uint8_t { kFirstComeFirstServed, kEqualProgress };

struct SchedulerConfig {
  CapacitySchedulerPolicy capacity_scheduler_policy = CapacitySchedulerPolicy::kGuaranteedNoEvict;
  ContextChunkingPolicy context_chunking_policy = ContextChunkingPolicy::kFirstComeFirstServed;

  bool operator==(const SchedulerConfig&) const = default;
  void validate() const {}
};

}  // namespace twinllm
