#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/device.h"

namespace twinllm {

/// What stays the same in every attention call of one engine.
struct AttentionShape {
  int32_t num_heads = 0;
  int32_t num_kv_heads = 0;
  int32_t head_size = 0;
  int32_t block_size = 0;
  /// Blocks in the pool: every block id in a plan is below this.
  int32_t num_blocks = 0;
  /// Every position in a plan is below this.
  int32_t max_seq_len = 0;
  /// The GPU's multiprocessors, which the work is spread over; 0 on a CPU.
  int32_t num_multiprocessors = 0;
};

/// The padded size of a step. All steps of one bucket have the same layout in memory and the same
/// launch sizes, so one CUDA graph serves them. An eager step's bucket is its exact size.
struct Bucket {
  int32_t num_tokens = 0;
  int32_t num_sequences = 0;
  /// Every sequence has one new token and no prefix is attended to jointly.
  bool decode_only = false;

  bool operator==(const Bucket&) const = default;
};

/// A sequence as the planner is told of it. `blocks` covers at least `kv_len` positions.
struct SequenceBlocks {
  int32_t query_len = 0;
  int32_t kv_len = 0;
  std::span<const int32_t> blocks;
};

/// One sequence of a step. Its new tokens are the last `query_len` of its `kv_len` positions.
struct PlannedSequence {
  int32_t first_token;
  int32_t query_len;  // 0 for padding.
  int32_t kv_len;
  int32_t first_block;  // Where its block table starts in `AttentionPlan::blocks`.
};

/// GPU work: a token whose attention was computed in pieces. Their softmax states are
/// `[first_state, first_state + num_states)` in the workspace.
struct alignas(16) MergeWork {
  int32_t token;  // -1 for padding.
  int32_t position;
  int32_t first_state;
  int32_t num_states;
};

/// GPU work: one token attends to the positions `[kv_begin, kv_end)`.
struct alignas(16) RowWork {
  /// With one state, this row is all of the token's attention and writes the output itself.
  MergeWork whole;
  int32_t first_block;
  int32_t kv_begin;
  int32_t kv_end;
  int32_t state;  // The one that this row writes.
};

/// GPU work: several tokens attend to the positions `[kv_begin, kv_end)` as one dense product.
struct alignas(16) TileWork {
  int32_t first_member;  // In `AttentionPlan::tile_members`.
  int32_t num_members;   // 0 for padding.
  int32_t first_block;
  int32_t kv_begin;
  int32_t kv_end;
  /// Added to a member's `first_state`; -1 when the tile covers all that its members attend to.
  int32_t state_offset;
  int32_t min_position;
  int32_t max_position;
};

struct TileMember {
  int32_t token;
  int32_t position;
  int32_t first_state;
};

/// Query rows (tokens times the heads that share a KV head) in a tile.
inline constexpr int32_t kTileRows = 128;
/// Query heads that one row work item serves for each KV head; larger groups take several passes.
inline constexpr int32_t kRowHeads = 8;
/// The most thread blocks that share one row and KV head.
inline constexpr int32_t kMaxRowCluster = 8;

/// Who attends to what in one step, for every layer. The pointers are memory on `device`.
struct AttentionPlan {
  AttentionShape shape;
  Bucket bucket;
  Device device;

  const int32_t* positions = nullptr;  // [bucket.num_tokens]; 0 for padding.
  /// [bucket.num_tokens]: `block * block_size + offset` of each token's KV; -1 for padding.
  const int32_t* kv_indices = nullptr;
  /// [bucket.num_tokens]: where each token's block table starts in `blocks`.
  const int32_t* first_blocks = nullptr;
  const PlannedSequence* sequences = nullptr;  // [bucket.num_sequences]
  const int32_t* blocks = nullptr;

  const RowWork* rows = nullptr;
  int32_t num_rows = 0;
  /// How many thread blocks should share one row and KV head, where a GPU has clusters.
  int32_t row_cluster = 1;
  /// How many of those blocks should run on a multiprocessor at a time: from two to four.
  int32_t row_blocks = 2;
  const TileWork* tiles = nullptr;
  int32_t num_tiles = 0;
  /// A job is a tile and a KV head, numbered `tile * num_kv_heads + head`. Multiprocessor `m`
  /// begins with job `m`. This gives the one that it takes after each job, or -1.
  const int32_t* next_jobs = nullptr;
  const TileMember* tile_members = nullptr;
  /// Empty in a decode-only bucket, where the last of a token's rows to end merges them.
  const MergeWork* merges = nullptr;
  int32_t num_merges = 0;

  /// The workspace. Kernels leave the counters at zero.
  int32_t* counters = nullptr;      // [state, head]
  float* state_log_sums = nullptr;  // [state, head], base 2.
  float* state_outputs = nullptr;   // [state, head, head_size]

  /// Keeps the memory alive.
  std::shared_ptr<void> owner;
  /// Expires when the memory is given to another step; kernels refuse the plan from then on.
  std::weak_ptr<void> lease;
};

}  // namespace twinllm
