#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "moe/meta_info.h"

namespace twinllm::moe {

/// Experts in slots, with the load that this puts on each rank.
class Arrangement {
 public:
  static constexpr int32_t kEmpty = -1;
  using Swap = std::pair<int32_t, int32_t>;  // Two slots.

  /// All slots start empty. The replicas of an expert bear equal parts of its load.
  Arrangement(const MoeLoadBalanceMetaInfo& meta, std::span<const double> loads,
              std::span<const int32_t> replicas);
  /// `experts` has the expert in each slot.
  static Arrangement of(const MoeLoadBalanceMetaInfo& meta, std::span<const double> loads,
                        std::span<const int32_t> experts);

  /// Replaces what the slot holds.
  void put(int32_t slot, int32_t expert);
  void swap(Swap slots);

  /// The swap that most narrows the gap between the busiest or the idlest rank and one other, by
  /// more than `least_gain` at each end. No swap spreads an expert less evenly over the ranks.
  /// There is none once the calls together have used up a fixed amount of work.
  std::optional<Swap> find_swap(double least_gain);

  [[nodiscard]] const std::vector<int32_t>& experts() const { return experts_; }
  [[nodiscard]] const std::vector<double>& rank_loads() const { return rank_loads_; }
  [[nodiscard]] double busiest_load() const;
  [[nodiscard]] double replica_load(int32_t expert) const { return replica_loads_[expert]; }
  [[nodiscard]] int32_t rank_of(int32_t slot) const { return slot / slots_per_rank_; }
  /// The replicas of `expert` on `rank`.
  [[nodiscard]] int32_t held(int32_t rank, int32_t expert) const {
    return held_[index(rank, expert)];
  }

 private:
  struct Candidate {
    double gain;
    std::optional<Swap> slots;
  };

  [[nodiscard]] size_t index(int32_t rank, int32_t expert) const {
    return rank * replica_loads_.size() + expert;
  }
  void improve(Candidate& best, int32_t busier, int32_t idler);

  int32_t slots_per_rank_;
  std::vector<double> replica_loads_;
  std::vector<int32_t> experts_;
  std::vector<double> rank_loads_;
  std::vector<int16_t> held_;
  int64_t swaps_tried_ = 0;
};

/// The slots that each expert has among `experts`.
std::vector<int32_t> count_replicas(int32_t expert_count, std::span<const int32_t> experts);

/// The experts of each rank.
std::vector<std::vector<int32_t>> by_rank(const MoeLoadBalanceMetaInfo& meta,
                                          std::span<const int32_t> experts);

}  // namespace twinllm::moe
