#include "moe/load_balancer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "base/error.h"
#include "moe/arrangement.h"
#include "moe/planning.h"

namespace twinllm::moe {
namespace {

// What moving must gain, as shares of the busiest rank's load, so that noise moves nothing.
constexpr double kLeastTotalGain = 0.05;
constexpr double kLeastSwapGain = 0.005;
/// An expert takes a slot from another only if its replicas bear this much more than theirs would.
constexpr double kLeastNeed = 1.25;

/// A placement in the making, and the moves so far.
class Draft {
 public:
  Draft(const MoeLoadBalanceMetaInfo& meta, std::span<const double> loads,
        std::span<const int32_t> experts)
      : meta_(meta),
        loads_(loads),
        replicas_(count_replicas(meta.expert_count, experts)),
        now_(Arrangement::of(meta, loads, experts)) {}

  /// Gives a slot to the neediest expert with fewer replicas than `wanted`, if that pays and takes
  /// at most `most_moves`.
  bool replicate(std::span<const int32_t> wanted, int64_t most_moves) {
    const std::optional<int32_t> taker = neediest(wanted);
    const std::optional<int32_t> freed = taker ? spare_slot(wanted, *taker) : std::nullopt;
    if (!freed) {
      return false;
    }
    const int32_t target = slot_for(*taker, *freed);
    if ((target == *freed ? 1 : 2) > most_moves) {
      return false;
    }
    std::vector<int32_t> experts = now_.experts();
    const auto copy = [&](int32_t from, int32_t to) {
      moves_.emplace_back(from, to, false);
      experts[to] = experts[from];
    };
    if (target != *freed) {
      copy(target, *freed);
    }
    copy(static_cast<int32_t>(std::ranges::find(experts, *taker) - experts.begin()), target);
    replicas_ = count_replicas(meta_.expert_count, experts);
    now_ = Arrangement::of(meta_, loads_, experts);
    return true;
  }

  bool swap() {
    const auto slots = now_.find_swap(kLeastSwapGain * now_.busiest_load());
    if (slots) {
      now_.swap(*slots);
      moves_.emplace_back(slots->first, slots->second, true);
    }
    return slots.has_value();
  }

  [[nodiscard]] const Arrangement& arrangement() const { return now_; }
  [[nodiscard]] const std::vector<MoeLoadBalancer::Move>& moves() const { return moves_; }

 private:
  [[nodiscard]] std::optional<int32_t> neediest(std::span<const int32_t> wanted) const {
    std::optional<int32_t> best;
    for (int32_t expert = 0; expert < meta_.expert_count; ++expert) {
      if (replicas_[expert] < wanted[expert] &&
          (!best || now_.replica_load(expert) > now_.replica_load(*best))) {
        best = expert;
      }
    }
    return best;
  }

  /// The replica that is least missed, from a rank that has no fewer of its expert than any other.
  [[nodiscard]] std::optional<int32_t> spare_slot(std::span<const int32_t> wanted,
                                                  int32_t taker) const {
    std::optional<int32_t> best;
    std::tuple best_key{now_.replica_load(taker) / kLeastNeed, 0, 0.0};
    for (int32_t slot = 0; slot < meta_.slot_count(); ++slot) {
      const int32_t expert = now_.experts()[slot];
      const int32_t rank = now_.rank_of(slot);
      if (replicas_[expert] <= wanted[expert] ||
          now_.held(rank, expert) * meta_.ep_size < replicas_[expert]) {
        continue;
      }
      const std::tuple key{loads_[expert] / (replicas_[expert] - 1), now_.held(rank, taker),
                           now_.rank_loads()[rank]};
      if (key < best_key) {
        best = slot;
        best_key = key;
      }
    }
    return best;
  }

  /// Where a new replica of `taker` goes. If the rank of `freed` has its share of them already, it
  /// is the slot of a light expert elsewhere, which can move to `freed`.
  [[nodiscard]] int32_t slot_for(int32_t taker, int32_t freed) const {
    const auto lacks = [&](int32_t rank) {
      return now_.held(rank, taker) == replicas_[taker] / meta_.ep_size;
    };
    const int32_t freed_rank = now_.rank_of(freed);
    if (lacks(freed_rank)) {
      return freed;
    }
    int32_t best = freed;
    std::pair best_key{std::numeric_limits<double>::infinity(), 0.0};
    for (int32_t slot = 0; slot < meta_.slot_count(); ++slot) {
      const int32_t expert = now_.experts()[slot];
      const int32_t rank = now_.rank_of(slot);
      const std::pair key{now_.rank_loads()[rank], now_.replica_load(expert)};
      if (lacks(rank) && now_.held(rank, expert) > now_.held(freed_rank, expert) &&
          key < best_key) {
        best = slot;
        best_key = key;
      }
    }
    return best;
  }

  const MoeLoadBalanceMetaInfo& meta_;
  std::span<const double> loads_;
  std::vector<int32_t> replicas_;
  Arrangement now_;
  std::vector<MoeLoadBalancer::Move> moves_;
};

}  // namespace

MoeLoadBalancer::MoeLoadBalancer(const MoeLoadBalanceMetaInfo& meta, double decay)
    : meta_(meta), decay_(decay) {
  meta.validate();
  require(decay >= 0 && decay <= 1, "decay must be from 0 to 1, not ", decay);
  loads_.resize(meta.expert_count);
  experts_ = do_placement(meta, loads_, do_replication(meta, loads_));
}

void MoeLoadBalancer::record(std::span<const double> counts, int64_t steps) {
  require(steps >= 1, "steps must be at least 1, not ", steps);
  check_loads("counts", counts, meta_.expert_count);
  const auto span = static_cast<double>(steps);
  const double kept = std::pow(decay_, span);
  const double weight = decay_ == 1 ? 1 : (1 - kept) / (1 - decay_) / span;
  std::vector<double> loads(loads_.size());
  std::ranges::transform(loads_, counts, loads.begin(),
                         [&](double load, double count) { return load * kept + count * weight; });
  check_loads("the loads after counts", loads, meta_.expert_count);
  loads_ = std::move(loads);
}

std::vector<MoeLoadBalancer::Move> MoeLoadBalancer::rebalance(int32_t max_moves) {
  require(max_moves >= 0 && max_moves <= kMaxMoves, "max_moves must be from 0 to ", kMaxMoves,
          ", not ", max_moves);
  Draft draft(meta_, loads_, experts_);
  const double goal = draft.arrangement().busiest_load() * (1 - kLeastTotalGain);
  const auto moves_left = [&] { return max_moves - std::ssize(draft.moves()); };
  const auto swap_down = [&](Draft& one) {
    while (std::ssize(one.moves()) < max_moves && one.swap()) {
    }
  };
  // A new replica may tilt the ranks, so each number of them is judged after its swaps.
  const std::vector<int32_t> wanted = do_replication(meta_, loads_);
  std::vector<Move> moves;
  std::vector<int32_t> experts = experts_;
  double to_beat = goal;
  do {
    Draft swapped = draft;
    swap_down(swapped);
    if (const double busiest = swapped.arrangement().busiest_load(); busiest < to_beat) {
      to_beat = busiest * (1 - kLeastSwapGain);
      moves = swapped.moves();
      experts = swapped.arrangement().experts();
    }
  } while (draft.replicate(wanted, moves_left()));
  experts_ = std::move(experts);
  return moves;
}

std::vector<double> MoeLoadBalancer::rank_loads() const {
  return Arrangement::of(meta_, loads_, experts_).rank_loads();
}

std::vector<std::vector<int32_t>> MoeLoadBalancer::placement() const {
  return by_rank(meta_, experts_);
}

std::vector<std::tuple<int32_t, int32_t, int32_t, int32_t>> MoeLoadBalancer::shares() const {
  std::vector shares(meta_.expert_count, std::tuple{-1, 0, 0, 0});
  for (int32_t slot = 0; slot < meta_.slot_count(); ++slot) {
    auto& [own_slot, first, last, replicas] = shares[experts_[slot]];
    const int32_t rank = slot / meta_.slot_count_per_rank;
    first += rank < meta_.ep_rank ? 1 : 0;
    last += rank <= meta_.ep_rank ? 1 : 0;
    ++replicas;
    if (rank == meta_.ep_rank) {
      own_slot = slot % meta_.slot_count_per_rank;
    }
  }
  return shares;
}

}  // namespace twinllm::moe
