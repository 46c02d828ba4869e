#include "base/attention_order.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/rounding.h"

namespace twinllm {
namespace {

// In positions of one block: what it takes at a time, what starting a row costs, and the shortest
// piece that is worth its merge.
constexpr int64_t kRowStep = 16;
constexpr int64_t kRowStart = 48;
constexpr int64_t kShortestPiece = 128;
// Rows of which a place's share holds so many are short.
constexpr int64_t kShortRowsInShare = 8;

struct PlacedRow {
  int64_t start;
  RowWork row;
};

// Fills one place after another with its share. A row that does not fit goes on in the next.
std::vector<PlacedRow> fill_places(std::span<const RowWork> rows, int32_t num_places,
                                   int32_t cluster, int64_t share) {
  const int64_t shortest = kShortestPiece * cluster;
  std::vector<PlacedRow> placed;
  placed.reserve(rows.size() + num_places);
  size_t first_in_place = 0;
  int64_t time = 0;
  int64_t room = share;
  for (RowWork rest : rows) {
    while (length(rest) > 0) {
      if (time > 0 && room < shortest && num_places > 1) {
        --num_places;
        first_in_place = placed.size();
        time = 0;
        room = share + std::max<int64_t>(room, 0);
      }
      const int64_t fitting = round_up(std::max(room, shortest), kRowStep);
      const bool is_cut = length(rest) >= fitting + shortest && num_places > 1;
      RowWork piece = rest;
      piece.kv_end = is_cut ? static_cast<int32_t>(rest.kv_begin + fitting) : rest.kv_end;
      rest.kv_begin = piece.kv_end;
      const int64_t needed = kRowStart * cluster + length(piece);
      if (is_cut) {
        // It goes first in its place, where nothing waits for its merge.
        for (PlacedRow& other : std::span(placed).subspan(first_in_place)) {
          other.start += needed;
        }
      }
      placed.push_back({is_cut ? 0 : time, piece});
      time += needed;
      room -= is_cut ? length(piece) : needed;  // The shares count one start for each row.
    }
  }
  return placed;
}

// In half steps. Starting and ending a job takes about one.
int64_t job_time(const TileWork& tile) {
  return 2 * ceil_div(length(tile), kTileStep) + 1;
}

// The others stay with their prompt's, so that L2 serves its keys to all but the first.
void sort_last_tiles(std::span<TileWork> tiles, const AttentionShape& shape) {
  const int64_t longest = job_time(std::ranges::max(tiles, {}, length<TileWork>));
  auto first = tiles.end();
  for (int64_t wanted = 2 * longest * shape.num_multiprocessors;
       wanted > 0 && first != tiles.begin();) {
    wanted -= job_time(*--first) * shape.num_kv_heads;
  }
  std::ranges::sort(first, tiles.end(), std::greater{}, length<TileWork>);
}

}  // namespace

void pack_rows(std::vector<RowWork>& rows, int32_t num_places, int32_t cluster) {
  const auto share =
      ceil_div<int64_t>(total_length(rows) + kRowStart * cluster * std::ssize(rows), num_places);
  std::ranges::sort(rows, std::greater{}, length<RowWork>);
  // Some short rows at the end even out the places without a cut.
  if (std::ssize(rows) > num_places && length(rows.front()) <= share &&
      length(rows[rows.size() - 1 - num_places / 4]) * kShortRowsInShare <= share) {
    return;
  }
  std::vector<PlacedRow> placed = fill_places(rows, num_places, cluster, share);
  std::ranges::stable_sort(placed, {}, &PlacedRow::start);
  rows.resize(placed.size());
  std::ranges::transform(placed, rows.begin(), &PlacedRow::row);
}

void deal_tiles(std::span<TileWork> tiles, const AttentionShape& shape,
                std::vector<int32_t>& next_jobs) {
  next_jobs.assign(tiles.size() * shape.num_kv_heads, -1);
  if (tiles.empty()) {
    return;
  }
  sort_last_tiles(tiles, shape);
  // In each round, the longest job goes to the multiprocessor that ends first. None is left out,
  // since a layer with a sliding window finds long jobs as short as the others.
  using TimedJob = std::pair<int64_t, int32_t>;
  std::vector<TimedJob> last_jobs;  // For each multiprocessor, with the time that it ends at.
  std::vector<TimedJob> round;      // With the time that each takes.
  for (int32_t job = 0; job < std::ssize(next_jobs); round.clear()) {
    for (; job < std::ssize(next_jobs) && std::ssize(round) < shape.num_multiprocessors; ++job) {
      round.emplace_back(job_time(tiles[job / shape.num_kv_heads]), job);
    }
    std::ranges::sort(round, std::greater{});
    std::ranges::sort(last_jobs);
    for (size_t index = 0; index < std::min(round.size(), last_jobs.size()); ++index) {
      next_jobs[last_jobs[index].second] = round[index].second;
      round[index].first += last_jobs[index].first;
    }
    last_jobs = round;
  }
}

}  // namespace twinllm
