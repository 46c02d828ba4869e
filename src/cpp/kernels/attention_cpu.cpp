#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "base/rounding.h"
#include "kernels/attention.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/threads.h"

namespace twinllm::kernels::cpu {
namespace {

/// Fetching a key costs about as much as multiplying it with this many queries.
constexpr int64_t kFetchCostInRows = 8;
/// Rows that cost more than this part of a thread's share are split, so that the threads end
/// together.
constexpr int64_t kPartsPerThread = 8;

/// The rows of one `QueryBlock`, which between them see the keys `[first_key, end_key)`.
struct Rows {
  const PlannedSequence* sequence;
  int64_t kv_head;
  int64_t first;
  int64_t count;
  int64_t first_key;
  int64_t end_key;
  /// If they are split, where their segments' states start, in bytes.
  std::optional<int64_t> states_offset;

  [[nodiscard]] int64_t first_segment() const { return first_key / kSegmentKeys; }
  [[nodiscard]] int64_t num_segments() const {
    return ceil_div(end_key, kSegmentKeys) - first_segment();
  }
  /// In products of a query and a key.
  [[nodiscard]] int64_t cost() const { return (count + kFetchCostInRows) * (end_key - first_key); }
};

/// What one thread does at a time: some rows, or their `part`th segment if they are split.
struct Task {
  const Rows* rows;
  int64_t part;
  int64_t cost_before;
};

struct Schedule {
  std::vector<Task> tasks;
  std::vector<const Rows*> split;
  int64_t cost = 0;
  int64_t state_bytes = 0;
};

std::vector<Rows> list_rows(const AttentionPlan& plan, int64_t window) {
  const int64_t group = plan.shape.num_heads / plan.shape.num_kv_heads;
  std::vector<Rows> list;
  for (const PlannedSequence& sequence : std::span(plan.sequences, plan.bucket.num_sequences)) {
    const int64_t all_rows = sequence.query_len * group;
    const auto end_of = [&](int64_t row) {
      return sequence.kv_len - sequence.query_len + row / group + 1;
    };
    for (int64_t kv_head = 0; kv_head < plan.shape.num_kv_heads; ++kv_head) {
      for (int64_t row = 0; row < all_rows; row += kMaxQueryRows) {
        const int64_t count = std::min(kMaxQueryRows, all_rows - row);
        list.push_back({&sequence, kv_head, row, count, std::max<int64_t>(0, end_of(row) - window),
                        end_of(row + count - 1)});
      }
    }
  }
  return list;
}

Schedule make_schedule(std::span<Rows> list, const Routines& loops, int64_t head_size) {
  int64_t cost = 0;
  for (const Rows& rows : list) {
    cost += rows.cost();
  }
  const int threads = num_threads();
  const int64_t most = threads == 1 ? cost : cost / (threads * kPartsPerThread);
  Schedule schedule;
  for (Rows& rows : list) {
    const int64_t parts = rows.cost() > most ? rows.num_segments() : 1;
    if (parts > 1) {
      rows.states_offset = schedule.state_bytes;
      schedule.state_bytes += parts * loops.attention_state_bytes(rows.count, head_size);
      schedule.split.push_back(&rows);
    }
    for (int64_t part = 0; part < parts; ++part) {
      schedule.tasks.push_back({&rows, part, schedule.cost});
      schedule.cost += ceil_div(rows.cost(), parts);
    }
  }
  return schedule;
}

QueryBlock describe(const Rows& rows, const AttentionArgs& args, const AttentionPlan& plan,
                    int64_t window) {
  const AttentionShape& shape = plan.shape;
  const PlannedSequence& sequence = *rows.sequence;
  const int64_t group = shape.num_heads / shape.num_kv_heads;
  const int64_t first_element = rows.kv_head * group * shape.head_size;
  const int64_t cached_head_size = int64_t{shape.block_size} * shape.head_size;
  return {.out = row_of(args.out, sequence.first_token, first_element),
          .out_stride = args.out.strides[0],
          .queries = row_of(args.rope.qkv, sequence.first_token, first_element),
          .query_stride = args.rope.qkv.strides[0],
          .first_row = rows.first,
          .rows = rows.count,
          .group = group,
          .head_size = shape.head_size,
          .first_position = sequence.kv_len - sequence.query_len,
          .window = window,
          .scale = args.scale,
          .keys = row_of(args.rope.kv_cache, 0, rows.kv_head * cached_head_size),
          .value_offset = shape.num_kv_heads * cached_head_size,
          .block_stride = args.rope.kv_cache.strides[0],
          .block_size = shape.block_size,
          .blocks = plan.blocks + sequence.first_block};
}

}  // namespace

void attention(const AttentionArgs& args, const AttentionPlan& plan) {
  cpu::rope_kv_write(args.rope, plan);

  const Routines& loops = routines(args.out.dtype);
  const int64_t head_size = plan.shape.head_size;
  const int64_t window = args.window > 0 ? args.window : plan.shape.max_seq_len;
  std::vector<Rows> list = list_rows(plan, window);
  const Schedule schedule = make_schedule(list, loops, head_size);
  thread_local Scratch state_memory;
  std::byte* states = state_memory.reserve(schedule.state_bytes);

  // Threads share out the cost, and each does the tasks that start in its share.
  parallel_for(schedule.cost, kElementsPerThread / head_size, [&](int64_t begin, int64_t end) {
    thread_local Scratch scratch;
    void* memory = scratch.reserve(loops.attention_scratch_bytes(head_size));
    auto task = std::ranges::lower_bound(schedule.tasks, begin, {}, &Task::cost_before);
    for (; task != schedule.tasks.end() && task->cost_before < end; ++task) {
      const Rows& rows = *task->rows;
      const QueryBlock block = describe(rows, args, plan, window);
      if (rows.states_offset) {
        const int64_t offset =
            *rows.states_offset + task->part * loops.attention_state_bytes(rows.count, head_size);
        loops.attend_segment(block, rows.first_segment() + task->part, memory, states + offset);
      } else {
        loops.attend(block, memory);
      }
    }
  });
  const int64_t num_split = std::ssize(schedule.split);
  const int64_t floats_each =
      schedule.state_bytes / int64_t{sizeof(float)} / std::max<int64_t>(num_split, 1);
  for_each_row(num_split, floats_each, [&](int64_t index) {
    const Rows& rows = *schedule.split[index];
    loops.merge_segments(describe(rows, args, plan, window),
                         states + rows.states_offset.value_or(0), rows.num_segments());
  });
}

}  // namespace twinllm::kernels::cpu
