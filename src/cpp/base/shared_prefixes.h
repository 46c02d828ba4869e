#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/attention_plan.h"

namespace twinllm {

/// Finds the runs of blocks that several decoding sequences of a step have in common, where
/// reading them once is worth the extra kernels. Equal block ids mean equal contents.
class SharedPrefixes {
 public:
  /// A sequence is a member of at most this many segments, one after the other.
  static constexpr int32_t kMaxLevels = 3;
  static constexpr int32_t kMinMembers = 4;

  /// The positions `[kv_begin, kv_end)`, which all members hold in the same blocks.
  struct Segment {
    int32_t first_member;
    int32_t num_members;
    int32_t kv_begin;
    int32_t kv_end;
  };

  void find(const AttentionShape& shape, std::span<const SequenceBlocks> sequences);

  /// A segment comes before those that continue it.
  [[nodiscard]] std::span<const Segment> segments() const { return segments_; }
  /// Indices into the step's sequences.
  [[nodiscard]] std::span<const int32_t> members(const Segment& segment) const {
    return std::span(order_).subspan(segment.first_member, segment.num_members);
  }

 private:
  /// Sequences that agree on their first `depth` blocks, of which `covered` are in segments.
  struct Group {
    int32_t first_member;
    int32_t num_members;
    int32_t depth;
    int32_t covered;
    int32_t level;
  };

  void extend(Group group);
  void split(const Group& group);
  [[nodiscard]] std::span<const int32_t> past_blocks(int32_t sequence) const;

  std::span<const SequenceBlocks> sequences_;
  int32_t block_size_ = 1;
  std::vector<int32_t> order_;  // The members of every group and segment are a run of it.
  std::vector<Group> pending_;
  std::vector<Segment> segments_;
  std::vector<std::pair<int32_t, int32_t>> by_block_;
};

}  // namespace twinllm
