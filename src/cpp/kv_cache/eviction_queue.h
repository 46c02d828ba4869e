#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <set>

#include "kv_cache/block_table.h"

namespace twinllm {

/// A leaf that may be evicted. The least goes first.
struct EvictionRank {
  int32_t priority = 0;
  int64_t last_use = 0;
  NodeId node = 0;

  auto operator<=>(const EvictionRank&) const = default;
};

/// An ordered set of leaves. Evicting a leaf mostly makes its parent the next to go, so the first
/// is kept outside the set, and a whole chain is evicted without touching the set.
class EvictionQueue {
 public:
  [[nodiscard]] bool empty() const { return !first_ && rest_.empty(); }
  [[nodiscard]] EvictionRank first() const { return first_ ? *first_ : *rest_.begin(); }

  void insert(const EvictionRank& rank) {
    if (!empty() && first() < rank) {
      rest_.insert(rank);
      return;
    }
    if (first_) {
      rest_.insert(*first_);
    }
    first_ = rank;
  }

  void erase(const EvictionRank& rank) {
    if (first_ && first_->node == rank.node) {
      first_.reset();
    } else {
      rest_.erase(rank);
    }
  }

 private:
  std::optional<EvictionRank> first_;
  std::set<EvictionRank> rest_;
};

}  // namespace twinllm
