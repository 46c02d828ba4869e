#include <algorithm>
#include <span>
#include <vector>

#include "kernels/attention.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/threads.h"

namespace twinllm::kernels::cpu {
namespace {

/// Fetching a key costs about as much as multiplying it with this many queries.
constexpr int64_t kFetchCostInRows = 8;

struct Work {
  const PlannedSequence* sequence;
  int64_t kv_head;
  int64_t first_row;
  int64_t rows;
  /// The cost of all the work before this, in products of a query and a key.
  int64_t cost_before;
};

/// Appends the step's work to `list`, and returns its cost.
int64_t list_work(const AttentionPlan& plan, int64_t window, std::vector<Work>& list) {
  const int64_t group = plan.shape.num_heads / plan.shape.num_kv_heads;
  int64_t cost = 0;
  for (const PlannedSequence& sequence : std::span(plan.sequences, plan.bucket.num_sequences)) {
    const int64_t all_rows = sequence.query_len * group;
    for (int64_t kv_head = 0; kv_head < plan.shape.num_kv_heads; ++kv_head) {
      for (int64_t row = 0; row < all_rows; row += kMaxQueryRows) {
        const int64_t rows = std::min(kMaxQueryRows, all_rows - row);
        const int64_t keys = sequence.kv_len - (all_rows - row - rows) / group;
        list.push_back({&sequence, kv_head, row, rows, cost});
        cost += (rows + kFetchCostInRows) * std::min(keys, window);
      }
    }
  }
  return cost;
}

QueryBlock describe(const Work& work, const AttentionArgs& args, const AttentionPlan& plan,
                    int64_t window) {
  const AttentionShape& shape = plan.shape;
  const PlannedSequence& sequence = *work.sequence;
  const int64_t group = shape.num_heads / shape.num_kv_heads;
  const int64_t first_element = work.kv_head * group * shape.head_size;
  const int64_t cached_head_size = int64_t{shape.block_size} * shape.head_size;
  return {.out = row_of(args.out, sequence.first_token, first_element),
          .out_stride = args.out.strides[0],
          .queries = row_of(args.rope.qkv, sequence.first_token, first_element),
          .query_stride = args.rope.qkv.strides[0],
          .first_row = work.first_row,
          .rows = work.rows,
          .group = group,
          .head_size = shape.head_size,
          .first_position = sequence.kv_len - sequence.query_len,
          .window = window,
          .scale = args.scale,
          .keys = row_of(args.rope.kv_cache, 0, work.kv_head * cached_head_size),
          .value_offset = shape.num_kv_heads * cached_head_size,
          .block_stride = args.rope.kv_cache.strides[0],
          .block_size = shape.block_size,
          .blocks = plan.blocks + sequence.first_block};
}

}  // namespace

void attention(const AttentionArgs& args, const AttentionPlan& plan) {
  cpu::rope_kv_write(args.rope, plan);

  const Routines& loops = routines(args.out.dtype);
  const int64_t window = args.window > 0 ? args.window : plan.shape.max_seq_len;
  std::vector<Work> list;
  const int64_t cost = list_work(plan, window, list);
  // Threads share out the cost, and each does the work that starts in its share.
  const int64_t grain = kElementsPerThread / plan.shape.head_size;
  parallel_for(cost, grain, [&](int64_t begin, int64_t end) {
    thread_local Scratch scratch;
    void* memory = scratch.reserve(loops.attention_scratch_bytes(plan.shape.head_size));
    auto work = std::ranges::lower_bound(list, begin, {}, &Work::cost_before);
    for (; work != list.end() && work->cost_before < end; ++work) {
      loops.attend(describe(*work, args, plan, window), memory);
    }
  });
}

}  // namespace twinllm::kernels::cpu
