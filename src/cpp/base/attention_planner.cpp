#include "base/attention_planner.h"

#include <algorithm>

#include "base/error.h"
#include "base/rounding.h"

namespace twinllm {
namespace {

// Where each array of a bucket's plan starts, in words. The block tables come last, so that a step
// copies only as many of them as it has.
struct Layout {
  WorkLimits limits;
  int64_t end = 0;
  int64_t positions, kv_indices, first_blocks, sequences, rows, tiles, next_jobs, tile_members,
      merges;

  Layout(const AttentionShape& shape, const Bucket& bucket)
      : limits(WorkLimits::of(shape, bucket)),
        positions(take<int32_t>(bucket.num_tokens)),
        kv_indices(take<int32_t>(bucket.num_tokens)),
        first_blocks(take<int32_t>(bucket.num_tokens)),
        sequences(take<PlannedSequence>(bucket.num_sequences)),
        rows(take<RowWork>(limits.rows)),
        tiles(take<TileWork>(limits.tiles)),
        next_jobs(take<int32_t>(int64_t{limits.tiles} * shape.num_kv_heads)),
        tile_members(take<TileMember>(limits.tile_members)),
        merges(take<MergeWork>(limits.merges)) {}

  template <typename T>
  int64_t take(int64_t count) {
    const int64_t start = end;
    end += round_up<int64_t>(count * static_cast<int64_t>(sizeof(T) / sizeof(int32_t)), 4);
    return start;
  }
};

// No bucket up to this size needs more words or states than the general one of this size.
Bucket general(Bucket bucket) {
  bucket.decode_only = false;
  return bucket;
}

template <typename T>
void write_padded(std::span<const T> items, int32_t* words, int32_t capacity, const T& padding) {
  require_state(std::ssize(items) <= capacity, "the attention plan outgrew its bucket");
  T* out = reinterpret_cast<T*>(words);
  std::fill(std::ranges::copy(items, out).out, out + capacity, padding);
}

// A state has a counter, a log-sum and an output for each head. Four states keep 16-byte alignment.
int64_t four_states_bytes(const AttentionShape& shape) {
  return int64_t{16} * shape.num_heads * (2 + shape.head_size);
}

}  // namespace

AttentionPlanner::AttentionPlanner(const AttentionShape& shape) : shape_(shape) {
  require(
      shape.num_kv_heads > 0 && shape.num_heads > 0 && shape.num_heads % shape.num_kv_heads == 0,
      shape.num_heads, " query heads are not a multiple of ", shape.num_kv_heads, " KV heads");
  require(shape.block_size > 0, "a block holds at least one token, not ", shape.block_size);
  require(int64_t{shape.num_blocks} * shape.block_size <= INT32_MAX, "a pool holds at most ",
          INT32_MAX, " tokens, not ", shape.num_blocks, " blocks of ", shape.block_size);
}

int64_t AttentionPlanner::max_words(const Bucket& bucket) const {
  return Layout(shape_, general(bucket)).end +
         bucket.num_sequences * ceil_div<int64_t>(shape_.max_seq_len, shape_.block_size);
}

int64_t AttentionPlanner::workspace_bytes(const Bucket& bucket) const {
  return ceil_div(WorkLimits::of(shape_, general(bucket)).states, 4) * four_states_bytes(shape_);
}

Bucket AttentionPlanner::analyze(std::span<const SequenceBlocks> sequences) {
  sequences_ = sequences;
  shared_.find(shape_, sequences);
  needed_ = {0, static_cast<int32_t>(sequences.size()), shared_.segments().empty()};
  for (const SequenceBlocks& sequence : sequences) {
    needed_.num_tokens += sequence.query_len;
    needed_.decode_only = needed_.decode_only && sequence.query_len == 1;
  }
  return needed_;
}

int64_t AttentionPlanner::write(const Bucket& bucket, std::span<int32_t> words) {
  require_state(bucket.num_tokens >= needed_.num_tokens &&
                    bucket.num_sequences >= needed_.num_sequences &&
                    (needed_.decode_only || !bucket.decode_only),
                "the step does not fit its bucket");
  const Layout layout(shape_, bucket);
  require_state(layout.end <= std::ssize(words), "the attention plan outgrew its buffer");
  int32_t* positions = words.data() + layout.positions;
  int32_t* kv_indices = words.data() + layout.kv_indices;
  int32_t* first_blocks = words.data() + layout.first_blocks;
  auto* planned = reinterpret_cast<PlannedSequence*>(words.data() + layout.sequences);
  const auto blocks = words.subspan(layout.end);

  const int32_t block_size = shape_.block_size;
  int32_t token = 0;
  int32_t first_block = 0;
  for (size_t index = 0; index < sequences_.size(); ++index) {
    const auto& [query_len, kv_len, table] = sequences_[index];
    const int32_t num_blocks = ceil_div(kv_len, block_size);
    require_state(first_block + num_blocks <= std::ssize(blocks),
                  "the block tables outgrew their buffer");
    planned[index] = {token, query_len, kv_len, first_block};
    for (int32_t position = kv_len - query_len; position < kv_len; ++position, ++token) {
      positions[token] = position;
      kv_indices[token] = table[position / block_size] * block_size + position % block_size;
      first_blocks[token] = first_block;
    }
    std::ranges::copy(table.first(num_blocks), blocks.begin() + first_block);
    first_block += num_blocks;
  }
  std::fill(positions + token, positions + bucket.num_tokens, 0);
  std::fill(kv_indices + token, kv_indices + bucket.num_tokens, -1);
  std::fill(first_blocks + token, first_blocks + bucket.num_tokens, 0);
  std::fill(planned + sequences_.size(), planned + bucket.num_sequences,
            PlannedSequence{token, 0, 0, 0});

  if (shape_.num_multiprocessors > 0) {
    constexpr MergeWork kNoToken{-1, 0, 0, 0};
    const WorkLimits& limits = layout.limits;
    work_.divide(shape_, bucket, {planned, sequences_.size()}, shared_);
    write_padded(work_.rows(), words.data() + layout.rows, limits.rows, {kNoToken, 0, 0, 0, 0});
    if (!bucket.decode_only) {
      write_padded(work_.tiles(), words.data() + layout.tiles, limits.tiles, {});
      std::ranges::copy(work_.next_jobs(), words.data() + layout.next_jobs);
      write_padded(work_.tile_members(), words.data() + layout.tile_members, limits.tile_members,
                   {});
      write_padded(work_.merges(), words.data() + layout.merges, limits.merges, kNoToken);
    }
  }
  return layout.end + first_block;
}

AttentionPlan AttentionPlanner::view(const Bucket& bucket, Device device, const int32_t* words,
                                     std::span<std::byte> workspace) const {
  const Layout layout(shape_, bucket);
  const int64_t states = std::ssize(workspace) / four_states_bytes(shape_) * 4;
  require_state(states >= layout.limits.states, "the attention workspace is too small");
  AttentionPlan plan;
  plan.shape = shape_;
  plan.bucket = bucket;
  plan.device = device;
  plan.positions = words + layout.positions;
  plan.kv_indices = words + layout.kv_indices;
  plan.first_blocks = words + layout.first_blocks;
  plan.sequences = reinterpret_cast<const PlannedSequence*>(words + layout.sequences);
  plan.blocks = words + layout.end;
  plan.rows = reinterpret_cast<const RowWork*>(words + layout.rows);
  plan.num_rows = layout.limits.rows;
  plan.row_cluster = layout.limits.row_cluster;
  plan.row_blocks = layout.limits.row_blocks;
  plan.tiles = reinterpret_cast<const TileWork*>(words + layout.tiles);
  plan.num_tiles = layout.limits.tiles;
  plan.next_jobs = words + layout.next_jobs;
  plan.tile_members = reinterpret_cast<const TileMember*>(words + layout.tile_members);
  plan.merges = reinterpret_cast<const MergeWork*>(words + layout.merges);
  plan.num_merges = layout.limits.merges;
  plan.counters = reinterpret_cast<int32_t*>(workspace.data());
  plan.state_log_sums = reinterpret_cast<float*>(plan.counters + states * shape_.num_heads);
  plan.state_outputs = plan.state_log_sums + states * shape_.num_heads;
  return plan;
}

}  // namespace twinllm
