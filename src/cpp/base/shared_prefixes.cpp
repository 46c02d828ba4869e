#include "base/shared_prefixes.h"

#include <algorithm>

namespace twinllm {
namespace {

// A shorter segment costs more in softmax states than it saves in reads.
constexpr int32_t kMinPositions = 128;
// Joint attention takes three more launches a layer, in which a GPU reads about this many values.
constexpr int64_t kMinSavedValues = int64_t{16} << 20;

}  // namespace

void SharedPrefixes::find(const AttentionShape& shape, std::span<const SequenceBlocks> sequences) {
  sequences_ = sequences;
  block_size_ = shape.block_size;
  order_.clear();
  segments_.clear();
  if (shape.num_multiprocessors == 0) {
    return;
  }
  for (size_t index = 0; index < sequences.size(); ++index) {
    if (sequences[index].query_len == 1 && sequences[index].kv_len > kMinPositions) {
      order_.push_back(static_cast<int32_t>(index));
    }
  }
  split({0, static_cast<int32_t>(order_.size()), 0, 0, 0});
  while (!pending_.empty()) {
    const Group group = pending_.back();
    pending_.pop_back();
    extend(group);
  }

  int64_t saved_positions = 0;
  for (const Segment& segment : segments_) {
    saved_positions += int64_t{segment.num_members - 1} * (segment.kv_end - segment.kv_begin);
  }
  if (saved_positions * 2 * shape.num_kv_heads * shape.head_size < kMinSavedValues) {
    segments_.clear();
  }
}

// The block that takes the new token is never shared.
std::span<const int32_t> SharedPrefixes::past_blocks(int32_t sequence) const {
  return sequences_[sequence].blocks.first((sequences_[sequence].kv_len - 1) / block_size_);
}

// Follows the group for as long as all its members agree.
void SharedPrefixes::extend(Group group) {
  const auto members = std::span(order_).subspan(group.first_member, group.num_members);
  auto common = past_blocks(members[0]).subspan(group.depth);
  for (const int32_t member : members.subspan(1)) {
    const auto end = std::ranges::mismatch(common, past_blocks(member).subspan(group.depth)).in1;
    common = {common.begin(), end};
  }
  group.depth += static_cast<int32_t>(common.size());
  if ((group.depth - group.covered) * block_size_ >= kMinPositions) {
    segments_.push_back({group.first_member, group.num_members, group.covered * block_size_,
                         group.depth * block_size_});
    group.covered = group.depth;
    ++group.level;
  }
  if (group.level < kMaxLevels) {
    split(group);
  }
}

// Queues the subgroups that agree on one more block.
void SharedPrefixes::split(const Group& group) {
  constexpr int32_t kEnded = -1;
  const auto members = std::span(order_).subspan(group.first_member, group.num_members);
  by_block_.clear();
  for (const int32_t member : members) {
    const auto blocks = past_blocks(member);
    by_block_.emplace_back(group.depth < std::ssize(blocks) ? blocks[group.depth] : kEnded, member);
  }
  std::ranges::sort(by_block_);
  int32_t first = 0;
  for (int32_t index = 0; index < group.num_members; ++index) {
    const auto [block, member] = by_block_[index];
    members[index] = member;
    if (index + 1 < group.num_members && by_block_[index + 1].first == block) {
      continue;
    }
    const int32_t count = index + 1 - first;
    if (block != kEnded && count >= kMinMembers) {
      pending_.push_back(
          {group.first_member + first, count, group.depth + 1, group.covered, group.level});
    }
    first = index + 1;
  }
}

}  // namespace twinllm
