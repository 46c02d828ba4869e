#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/attention_plan.h"
#include "base/shared_prefixes.h"

namespace twinllm {

/// The most work of each kind that a step of a bucket can have. All zero on a CPU.
struct WorkLimits {
  int32_t rows = 0;
  int32_t row_cluster = 1;
  int32_t row_blocks = 2;
  int32_t tiles = 0;
  int32_t tile_members = 0;
  int32_t merges = 0;
  int32_t states = 0;

  static WorkLimits of(const AttentionShape& shape, const Bucket& bucket);
};

/// Cuts a step's attention into pieces that keep a whole GPU busy: rows for decoding tokens, which
/// are bound by memory, and tiles for prompts and shared prefixes, which are bound by arithmetic.
class AttentionWork {
 public:
  void divide(const AttentionShape& shape, const Bucket& bucket,
              std::span<const PlannedSequence> sequences, const SharedPrefixes& shared);

  [[nodiscard]] std::span<const RowWork> rows() const { return rows_; }
  [[nodiscard]] std::span<const TileWork> tiles() const { return tiles_; }
  [[nodiscard]] std::span<const int32_t> next_jobs() const { return next_jobs_; }
  [[nodiscard]] std::span<const TileMember> tile_members() const { return members_; }
  [[nodiscard]] std::span<const MergeWork> merges() const { return merges_; }

 private:
  void add_rows(std::span<const PlannedSequence> sequences, const SharedPrefixes& shared);
  void add_tiles(std::span<const PlannedSequence> sequences, const SharedPrefixes& shared,
                 int32_t tile_tokens);
  void split_tiles(int64_t piece);
  void assign_states();

  std::vector<RowWork> rows_;
  std::vector<TileWork> tiles_;
  std::vector<int32_t> next_jobs_;
  std::vector<TileMember> members_;
  std::vector<MergeWork> merges_;
  std::vector<MergeWork> tokens_;  // By token: its pieces so far, and in the end its states.
  std::vector<int32_t> shared_ends_;
};

}  // namespace twinllm
