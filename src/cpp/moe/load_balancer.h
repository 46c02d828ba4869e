#pragma once

#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "moe/meta_info.h"

namespace twinllm::moe {

/// Follows the load on one layer's experts and says which replicas to move. Moving weights is slow,
/// so it changes the placement that there is instead of planning anew. Given the same calls, the
/// balancers of all ranks agree.
class MoeLoadBalancer {
 public:
  /// The first slot's expert is copied to the second. If the flag is set, they trade places.
  using Move = std::tuple<int32_t, int32_t, bool>;

  static constexpr double kDefaultDecay = 0.95;
  static constexpr int32_t kDefaultMoves = 8;
  static constexpr int32_t kMaxMoves = 256;

  /// Loads shrink by the factor `decay` each step.
  MoeLoadBalancer(const MoeLoadBalanceMetaInfo& meta, double decay);

  /// Notes each expert's tokens on all ranks, taken as spread evenly over the last `steps` steps.
  void record(std::span<const double> counts, int64_t steps);

  /// Adopts a better placement and returns the moves that lead there, to be made in order. There
  /// are none unless they take a twentieth off the busiest rank's load.
  std::vector<Move> rebalance(int32_t max_moves);

  [[nodiscard]] const std::vector<double>& loads() const { return loads_; }
  [[nodiscard]] std::vector<double> rank_loads() const;
  [[nodiscard]] std::vector<std::vector<int32_t>> placement() const;
  /// For each expert, rank `ep_rank`'s slot, first and last replica, and the number of replicas.
  [[nodiscard]] std::vector<std::tuple<int32_t, int32_t, int32_t, int32_t>> shares() const;

 private:
  MoeLoadBalanceMetaInfo meta_;
  double decay_;
  std::vector<double> loads_;
  std::vector<int32_t> experts_;  // In each slot.
};

}  // namespace twinllm::moe
