#include "base/attention_work.h"

#include <algorithm>
#include <functional>
#include <iterator>

#include "base/attention_order.h"
#include "base/rounding.h"

namespace twinllm {
namespace {

// Below this length, merging the pieces costs more than splitting gains.
constexpr int64_t kMinTilePositions = 512;
// In the time that one multiprocessor takes for a position of a tile, memory delivers this many
// positions of rows.
constexpr int64_t kRowPositionsPerTilePosition = 70;

int32_t tile_tokens(const AttentionShape& shape) {
  return std::max(1, kTileRows / (shape.num_heads / shape.num_kv_heads));
}

// How many rows, and how many tiles, fill the GPU. Splitting adds fewer pieces than that.
int32_t rows_to_fill(const AttentionShape& shape, int32_t blocks, int32_t cluster) {
  // A cluster lies within one group of multiprocessors, so large ones leave some unused.
  const int32_t usable = shape.num_multiprocessors * (cluster <= 2 ? 8 : 7) / 8;
  return std::max(1, usable * blocks / (shape.num_kv_heads * cluster));
}

int32_t tiles_to_fill(const AttentionShape& shape) {
  return std::max(1, shape.num_multiprocessors / shape.num_kv_heads);
}

// Two blocks on a multiprocessor saturate memory. Where many waves of blocks follow each other,
// more of them hide one another's starts; small heads need that sooner. So do the rows beside
// tiles, which are short.
int32_t row_blocks_for(const AttentionShape& shape, const Bucket& bucket) {
  const int32_t wave = rows_to_fill(shape, 2, 1);
  if (!bucket.decode_only) {
    return 3;
  }
  if (shape.head_size <= 64) {
    return bucket.num_sequences > wave ? 4 : 2;
  }
  return bucket.num_sequences > 4 * wave ? 3 : 2;
}

}  // namespace

WorkLimits WorkLimits::of(const AttentionShape& shape, const Bucket& bucket) {
  WorkLimits limits;
  if (shape.num_multiprocessors == 0) {
    return limits;
  }
  const int32_t sequences = bucket.num_sequences;
  limits.row_blocks = row_blocks_for(shape, bucket);
  while (bucket.decode_only && limits.row_cluster < kMaxRowCluster &&
         sequences <= rows_to_fill(shape, limits.row_blocks, limits.row_cluster * 2)) {
    limits.row_cluster *= 2;
  }
  limits.rows = sequences + rows_to_fill(shape, limits.row_blocks, limits.row_cluster);
  limits.states = limits.rows;
  if (!bucket.decode_only) {
    const int32_t shared_members = SharedPrefixes::kMaxLevels * sequences;
    const int32_t extra_tiles = tiles_to_fill(shape);
    limits.tile_members = bucket.num_tokens + shared_members;
    // Every prompt and every segment may end in a tile that is not full.
    limits.tiles = limits.tile_members / tile_tokens(shape) + sequences + extra_tiles;
    limits.merges = std::min(bucket.num_tokens, sequences + extra_tiles * tile_tokens(shape));
    limits.states += shared_members + 2 * extra_tiles * tile_tokens(shape);
  }
  return limits;
}

void AttentionWork::divide(const AttentionShape& shape, const Bucket& bucket,
                           std::span<const PlannedSequence> sequences,
                           const SharedPrefixes& shared) {
  tokens_.assign(bucket.num_tokens, {});
  add_rows(sequences, shared);
  add_tiles(sequences, shared, tile_tokens(shape));

  // Rows and tiles run side by side, so a tile may last as long as all of them together. Rows
  // need about half of the multiprocessors to keep memory busy.
  const int64_t row_time = total_length(rows_) * shape.num_kv_heads / kRowPositionsPerTilePosition;
  const int64_t tile_time = ceil_div<int64_t>(total_length(tiles_), tiles_to_fill(shape));
  split_tiles(std::max({kMinTilePositions, row_time, tile_time + std::min(tile_time, row_time)}));

  deal_tiles(tiles_, shape, next_jobs_);
  const WorkLimits limits = WorkLimits::of(shape, bucket);
  pack_rows(rows_, rows_to_fill(shape, limits.row_blocks, limits.row_cluster), limits.row_cluster);
  assign_states();
}

void AttentionWork::add_rows(std::span<const PlannedSequence> sequences,
                             const SharedPrefixes& shared) {
  shared_ends_.assign(sequences.size(), 0);
  for (const auto& segment : shared.segments()) {
    for (const int32_t member : shared.members(segment)) {
      shared_ends_[member] = segment.kv_end;
    }
  }
  rows_.clear();
  for (size_t index = 0; index < sequences.size(); ++index) {
    const PlannedSequence& sequence = sequences[index];
    for (int32_t query = 0; query < sequence.query_len; ++query) {
      const int32_t token = sequence.first_token + query;
      tokens_[token] = {token, sequence.kv_len - sequence.query_len + query, 0, 0};
    }
    if (sequence.query_len == 1) {
      rows_.push_back({tokens_[sequence.first_token], sequence.first_block, shared_ends_[index],
                       sequence.kv_len, 0});
    }
  }
}

void AttentionWork::add_tiles(std::span<const PlannedSequence> sequences,
                              const SharedPrefixes& shared, int32_t tile_tokens) {
  tiles_.clear();
  members_.clear();
  // Covers the members from `first` on with tiles. Nobody attends past the last member's position.
  const auto cover = [&](size_t first, TileWork tile) {
    const int32_t kv_end = tile.kv_end;
    for (; first < members_.size(); first += tile_tokens) {
      const auto members = std::span(members_).subspan(
          first, std::min<size_t>(tile_tokens, members_.size() - first));
      const auto [lowest, highest] = std::ranges::minmax(members, {}, &TileMember::position);
      tile.first_member = static_cast<int32_t>(first);
      tile.num_members = static_cast<int32_t>(members.size());
      tile.min_position = lowest.position;
      tile.max_position = highest.position;
      tile.kv_end = std::min(kv_end, highest.position + 1);
      tiles_.push_back(tile);
    }
  };
  const auto add_member = [&](int32_t token) {
    members_.push_back({token, tokens_[token].position, 0});
  };

  for (const auto& segment : shared.segments()) {
    const size_t first = members_.size();
    for (const int32_t member : shared.members(segment)) {
      add_member(sequences[member].first_token);
    }
    const int32_t first_block = sequences[shared.members(segment)[0]].first_block;
    cover(first, {0, 0, first_block, segment.kv_begin, segment.kv_end, 0, 0, 0});
  }
  std::vector<PlannedSequence> prompts;
  std::ranges::copy_if(sequences, std::back_inserter(prompts),
                       [](const PlannedSequence& sequence) { return sequence.query_len > 1; });
  std::ranges::sort(prompts, std::greater{}, &PlannedSequence::kv_len);
  for (const PlannedSequence& prompt : prompts) {
    const size_t first = members_.size();
    const auto earlier_tiles = std::ssize(tiles_);
    for (int32_t query = 0; query < prompt.query_len; ++query) {
      add_member(prompt.first_token + query);
    }
    cover(first, {0, 0, prompt.first_block, 0, prompt.kv_len, 0, 0, 0});
    std::reverse(tiles_.begin() + earlier_tiles, tiles_.end());
  }
}

// Cuts each tile evenly into pieces of about `piece` positions at most. Until `assign_states`, a
// piece's state counts from its token's first.
void AttentionWork::split_tiles(int64_t piece) {
  for (size_t index = 0, uncut = tiles_.size(); index < uncut; ++index) {
    const TileWork tile = tiles_[index];
    const auto wanted = static_cast<int32_t>(ceil_div<int64_t>(length(tile), piece));
    const int32_t size = round_up(ceil_div(length(tile), wanted), kTileStep);
    int32_t count = 0;
    for (int32_t begin = tile.kv_begin; begin < tile.kv_end; begin += size, ++count) {
      TileWork& part = count == 0 ? tiles_[index] : tiles_.emplace_back(tile);
      part.kv_begin = begin;
      part.kv_end = std::min(begin + size, tile.kv_end);
      part.state_offset = count;
    }
    for (TileMember& member : std::span(members_).subspan(tile.first_member, tile.num_members)) {
      member.first_state = tokens_[member.token].num_states;
      tokens_[member.token].num_states += count;
    }
  }
}

void AttentionWork::assign_states() {
  for (RowWork& row : rows_) {
    row.state = tokens_[row.whole.token].num_states++;
  }
  merges_.clear();
  int32_t next_state = 0;
  for (MergeWork& token : tokens_) {
    if (token.num_states > 1) {
      token.first_state = next_state;
      next_state += token.num_states;
      merges_.push_back(token);
    }
  }
  for (RowWork& row : rows_) {
    row.whole = tokens_[row.whole.token];
    row.state += row.whole.first_state;
  }
  for (TileMember& member : members_) {
    member.first_state += tokens_[member.token].first_state;
  }
  for (TileWork& tile : tiles_) {
    if (tokens_[members_[tile.first_member].token].num_states == 1) {
      tile.state_offset = -1;
    }
  }
}

}  // namespace twinllm
