#include "moe/arrangement.h"

#include <algorithm>

namespace twinllm::moe {
namespace {

/// A fraction of a millisecond's worth.
constexpr int64_t kMaxSwapsTried = 150'000;

}  // namespace

Arrangement::Arrangement(const MoeLoadBalanceMetaInfo& meta, std::span<const double> loads,
                         std::span<const int32_t> replicas)
    : slots_per_rank_(meta.slot_count_per_rank),
      replica_loads_(meta.expert_count),
      experts_(meta.slot_count(), kEmpty),
      rank_loads_(meta.ep_size),
      held_(static_cast<size_t>(meta.ep_size) * meta.expert_count) {
  std::ranges::transform(loads, replicas, replica_loads_.begin(), std::divides{});
}

Arrangement Arrangement::of(const MoeLoadBalanceMetaInfo& meta, std::span<const double> loads,
                            std::span<const int32_t> experts) {
  Arrangement arrangement(meta, loads, count_replicas(meta.expert_count, experts));
  for (int32_t slot = 0; slot < meta.slot_count(); ++slot) {
    arrangement.put(slot, experts[slot]);
  }
  return arrangement;
}

void Arrangement::put(int32_t slot, int32_t expert) {
  const int32_t rank = rank_of(slot);
  if (const int32_t old = std::exchange(experts_[slot], expert); old != kEmpty) {
    --held_[index(rank, old)];
    rank_loads_[rank] -= replica_loads_[old];
  }
  ++held_[index(rank, expert)];
  rank_loads_[rank] += replica_loads_[expert];
}

void Arrangement::swap(Swap slots) {
  const int32_t first = experts_[slots.first];
  put(slots.first, experts_[slots.second]);
  put(slots.second, first);
}

double Arrangement::busiest_load() const {
  return std::ranges::max(rank_loads_);
}

std::optional<Arrangement::Swap> Arrangement::find_swap(double least_gain) {
  const auto ranks = static_cast<int32_t>(rank_loads_.size());
  const auto [lowest, highest] = std::ranges::minmax_element(rank_loads_);
  const auto idlest = static_cast<int32_t>(lowest - rank_loads_.begin());
  const auto busiest = static_cast<int32_t>(highest - rank_loads_.begin());
  Candidate best{.gain = least_gain};
  improve(best, busiest, idlest);  // The likeliest pair, whose gain rules out most others.
  for (int32_t rank = 0; rank < ranks; ++rank) {
    if (rank != idlest) {
      improve(best, busiest, rank);
    }
  }
  if (!best.slots) {
    for (int32_t rank = 0; rank < ranks; ++rank) {
      improve(best, rank, idlest);
    }
  }
  return best.slots;
}

void Arrangement::improve(Candidate& best, int32_t busier, int32_t idler) {
  const double gap = rank_loads_[busier] - rank_loads_[idler];
  const int32_t first_out = busier * slots_per_rank_;
  const int32_t first_in = idler * slots_per_rank_;
  for (int32_t out = first_out; out < first_out + slots_per_rank_; ++out) {
    if (gap <= 2 * best.gain || swaps_tried_ >= kMaxSwapsTried) {
      return;
    }
    swaps_tried_ += slots_per_rank_;
    const int32_t leaving = experts_[out];
    if (held(busier, leaving) <= held(idler, leaving)) {
      continue;
    }
    for (int32_t in = first_in; in < first_in + slots_per_rank_; ++in) {
      const int32_t coming = experts_[in];
      const double moved = replica_loads_[leaving] - replica_loads_[coming];
      const double gain = std::min(moved, gap - moved);
      if (gain > best.gain && held(idler, coming) > held(busier, coming)) {
        best = {.gain = gain, .slots = Swap{out, in}};
      }
    }
  }
}

std::vector<int32_t> count_replicas(int32_t expert_count, std::span<const int32_t> experts) {
  std::vector<int32_t> replicas(expert_count);
  for (const int32_t expert : experts) {
    ++replicas[expert];
  }
  return replicas;
}

std::vector<std::vector<int32_t>> by_rank(const MoeLoadBalanceMetaInfo& meta,
                                          std::span<const int32_t> experts) {
  std::vector<std::vector<int32_t>> ranks;
  for (auto first = experts.begin(); first != experts.end(); first += meta.slot_count_per_rank) {
    ranks.emplace_back(first, first + meta.slot_count_per_rank);
  }
  return ranks;
}

}  // namespace twinllm::moe
