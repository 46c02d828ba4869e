#pragma once

#include "kernels/sampling_adjustments.h"

namespace twinllm::kernels::sampling {

/// Walks in order over the entries of a list that hold after one token, from `first_group` on.
class GroupReader {
 public:
  TWINLLM_HOST_DEVICE GroupReader(const int32_t* lists, GroupList list, int32_t after,
                                  int32_t first_group)
      : after_(after) {
    const auto* groups = reinterpret_cast<const TokenGroup*>(lists + list.first_word);
    end_ = groups + list.count;
    next_ = seek(groups, list.count, [&](TokenGroup group) {
      return group.after != after ? group.after < after : group.index < first_group;
    });
  }

  TWINLLM_HOST_DEVICE uint32_t take(int32_t group) {
    return next_ != end_ && next_->after == after_ && next_->index == group ? next_++->bits : 0U;
  }

 private:
  int32_t after_;
  const TokenGroup* next_ = nullptr;
  const TokenGroup* end_ = nullptr;
};

/// Walks over the groups of a row's tokens, from `first_group` on.
class Bans {
 public:
  TWINLLM_HOST_DEVICE Bans(const PlannedRow& row, const int32_t* lists, int32_t in_flight,
                           int32_t first_group)
      : allows_all_(row.allowed.count == 0),
        allowed_(lists, row.allowed, kAfterAnyToken, first_group),
        single_(lists, row.short_words, kAfterAnyToken, first_group),
        pairs_(lists, row.short_words, in_flight >= 0 ? in_flight : row.last_token, first_group),
        longer_(lists, row.long_words, in_flight >= 0 ? in_flight : row.last_token, first_group) {}

  /// Bit `i` is set if token `i` of the group is ruled out. Groups must be taken one after another.
  TWINLLM_HOST_DEVICE uint32_t take(int32_t group) {
    const uint32_t unlisted = allows_all_ ? 0U : ~allowed_.take(group);
    return unlisted | single_.take(group) | pairs_.take(group) | longer_.take(group);
  }

 private:
  bool allows_all_;
  GroupReader allowed_;
  GroupReader single_;
  GroupReader pairs_;
  GroupReader longer_;
};

}  // namespace twinllm::kernels::sampling
