#include "moe/planning.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>

#include "base/error.h"
#include "moe/arrangement.h"

namespace twinllm::moe {
namespace {

/// So that no sum of loads overflows.
constexpr double kMaxLoad = 1e100;
/// Of the busiest rank's load: a smaller gain may be an error of rounding.
constexpr double kLeastGain = 1e-9;

/// An arrangement whose ranks fill from their first slot on.
struct Filling {
  const MoeLoadBalanceMetaInfo& meta;
  Arrangement arrangement;
  std::vector<int32_t> filled = std::vector<int32_t>(meta.ep_size);

  [[nodiscard]] bool has_room(int32_t rank) const {
    return filled[rank] < meta.slot_count_per_rank;
  }

  void add(int32_t rank, int32_t expert) {
    arrangement.put(rank * meta.slot_count_per_rank + filled[rank]++, expert);
  }

  /// The least loaded rank that `suits`, on a tie the emptier one; -1 if none does.
  template <typename Predicate>
  [[nodiscard]] int32_t idlest(const Predicate& suits) const {
    const auto key = [&](int32_t rank) {
      return std::pair(arrangement.rank_loads()[rank], filled[rank]);
    };
    int32_t best = -1;
    for (int32_t rank = 0; rank < meta.ep_size; ++rank) {
      if (suits(rank) && (best < 0 || key(rank) < key(best))) {
        best = rank;
      }
    }
    return best;
  }

  /// Adds a replica to a rank that has `everywhere` of them, as all ranks had at first.
  void add_greedily(int32_t expert, int32_t everywhere) {
    const auto lacks = [&](int32_t rank) { return arrangement.held(rank, expert) == everywhere; };
    if (const int32_t rank = idlest([&](int32_t one) { return has_room(one) && lacks(one); });
        rank >= 0) {
      add(rank, expert);
      return;
    }
    // Only full ranks lack it. A full rank has more of some other expert than one with room has.
    const int32_t roomy = idlest([&](int32_t one) { return has_room(one); });
    const int32_t full = idlest(lacks);
    int32_t slot = (full + 1) * meta.slot_count_per_rank - 1;
    const std::vector<int32_t>& experts = arrangement.experts();
    while (arrangement.held(full, experts[slot]) <= arrangement.held(roomy, experts[slot])) {
      --slot;
    }
    add(roomy, experts[slot]);
    arrangement.put(slot, expert);
  }
};

/// Tries every way to add `rest`, but for those that cannot win and those that only rename ranks.
/// Lower highest loads win, and then higher lowest ones.
// NOLINTNEXTLINE(misc-no-recursion): at most `kMaxExactSlots` deep.
void search(std::vector<Filling>& levels, std::span<const int32_t> rest, int32_t first_rank,
            int32_t used_ranks, Arrangement& best) {
  const Filling& now = levels[rest.size()];
  const auto score = [](const Arrangement& one) {
    return std::pair(one.busiest_load(), -std::ranges::min(one.rank_loads()));
  };
  if (rest.empty()) {
    if (score(now.arrangement) < score(best)) {
      best = now.arrangement;
    }
    return;
  }
  const int32_t expert = rest[0];
  const bool is_repeated = rest.size() > 1 && rest[1] == expert;
  for (int32_t rank = first_rank; rank < std::min(used_ranks + 1, now.meta.ep_size); ++rank) {
    const double load = now.arrangement.rank_loads()[rank] + now.arrangement.replica_load(expert);
    if (now.has_room(rank) && load <= best.busiest_load()) {
      Filling& next = levels[rest.size() - 1];
      next.arrangement = now.arrangement;
      next.filled = now.filled;
      next.add(rank, expert);
      search(levels, rest.subspan(1), is_repeated ? rank + 1 : 0, std::max(used_ranks, rank + 1),
             best);
    }
  }
}

void check_replicas(const MoeLoadBalanceMetaInfo& meta, std::span<const int32_t> replicas) {
  require(std::ssize(replicas) == meta.expert_count, "replicas must have ", meta.expert_count,
          " entries, one for each expert, not ", replicas.size());
  require(std::ranges::min(replicas) >= 1, "replicas must each be at least 1, not ",
          std::ranges::min(replicas));
  const int64_t total = std::accumulate(replicas.begin(), replicas.end(), int64_t{0});
  require(total == meta.slot_count(), "replicas must add up to the ", meta.slot_count(),
          " slots of all ranks, not ", total);
}

}  // namespace

void check_loads(const char* name, std::span<const double> loads, int64_t count) {
  require(std::ssize(loads) == count, name, " must have ", count,
          " entries, one for each expert, not ", loads.size());
  for (const double load : loads) {
    require(load >= 0 && load <= kMaxLoad, name, " must each be from 0 to ", kMaxLoad, ", not ",
            load);
  }
}

std::vector<int32_t> do_replication(const MoeLoadBalanceMetaInfo& meta,
                                    std::span<const double> loads) {
  meta.validate();
  check_loads("loads", loads, meta.expert_count);
  std::vector<int32_t> replicas(meta.expert_count, 1);
  const int32_t spare = meta.slot_count() - meta.expert_count;
  if (std::ranges::max(loads) == 0) {
    for (int32_t slot = 0; slot < spare; ++slot) {
      ++replicas[slot % meta.expert_count];
    }
    return replicas;
  }
  std::priority_queue<std::pair<double, int32_t>> neediest;
  for (int32_t expert = 0; expert < meta.expert_count; ++expert) {
    neediest.emplace(loads[expert], expert);
  }
  for (int32_t slot = 0; slot < spare; ++slot) {
    const int32_t expert = neediest.top().second;
    neediest.pop();
    neediest.emplace(loads[expert] / ++replicas[expert], expert);
  }
  return replicas;
}

std::vector<int32_t> do_placement(const MoeLoadBalanceMetaInfo& meta, std::span<const double> loads,
                                  std::span<const int32_t> replicas) {
  meta.validate();
  check_loads("loads", loads, meta.expert_count);
  check_replicas(meta, replicas);
  // Replicas that go round all ranks leave no choice. The rest go to different ranks.
  Filling common{.meta = meta, .arrangement = Arrangement(meta, loads, replicas)};
  std::vector<int32_t> rest;
  for (int32_t expert = 0; expert < meta.expert_count; ++expert) {
    const int32_t remainder = replicas[expert] % meta.ep_size;
    for (int32_t replica = remainder; replica < replicas[expert]; ++replica) {
      common.add(replica % meta.ep_size, expert);
    }
    rest.insert(rest.end(), remainder, expert);
  }
  std::ranges::stable_sort(rest, std::greater{},
                           [&](int32_t expert) { return common.arrangement.replica_load(expert); });

  Filling greedy = common;
  for (const int32_t expert : rest) {
    greedy.add_greedily(expert, replicas[expert] / meta.ep_size);
  }
  Arrangement& best = greedy.arrangement;
  while (const auto swap = best.find_swap(kLeastGain * best.busiest_load())) {
    best.swap(*swap);
  }
  if (meta.slot_count() <= kMaxExactSlots) {
    std::vector<Filling> levels(rest.size() + 1, common);
    search(levels, rest, 0, 0, best);
  }
  return best.experts();
}

}  // namespace twinllm::moe
