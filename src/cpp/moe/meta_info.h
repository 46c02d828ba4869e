#pragma once

#include <cstdint>

namespace twinllm::moe {

/// How a layer's experts are spread. Each rank has the same number of slots, and a slot holds one
/// replica of an expert. Slots are numbered rank by rank.
struct MoeLoadBalanceMetaInfo {
  static constexpr int32_t kMaxRanks = 1024;
  static constexpr int32_t kMaxSlots = 16384;

  int32_t expert_count = 1;
  int32_t ep_size = 1;
  int32_t slot_count_per_rank = 1;
  int32_t ep_rank = 0;

  bool operator==(const MoeLoadBalanceMetaInfo&) const = default;
  void validate() const;

  [[nodiscard]] int32_t slot_count() const { return ep_size * slot_count_per_rank; }
};

}  // namespace twinllm::moe
