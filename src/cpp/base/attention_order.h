#pragma once

// The order in which a GPU takes a step's rows and tiles, so that its multiprocessors end together.

#include <cstdint>
#include <span>
#include <vector>

#include "base/attention_plan.h"

namespace twinllm {

/// The positions that the kernel for tiles takes at a time.
inline constexpr int32_t kTileStep = 128;

/// The positions of a row or a tile.
template <typename Work>
int32_t length(const Work& work) {
  return work.kv_end - work.kv_begin;
}

template <typename Work>
int64_t total_length(const std::vector<Work>& works) {
  int64_t total = 0;
  for (const Work& work : works) {
    total += length(work);
  }
  return total;
}

/// Orders `rows` for a GPU that runs `num_places` of them at a time, each on `cluster` blocks, and
/// starts the next when one ends. It makes fewer than `num_places` cuts, each of which adds a row.
void pack_rows(std::vector<RowWork>& rows, int32_t num_places, int32_t cluster);

/// Orders `tiles`, and gives them to the multiprocessors as `AttentionPlan::next_jobs` says. They
/// come prompt by prompt, the longest prompt and the longest tile first.
void deal_tiles(std::span<TileWork> tiles, const AttentionShape& shape,
                std::vector<int32_t>& next_jobs);

}  // namespace twinllm
