#include <algorithm>
#include <limits>
#include <map>
#include <ranges>
#include <tuple>

#include "base/rounding.h"
#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/linear_tiling.h"

namespace twinllm::kernels::cuda {
namespace {

// Up to here the few-row kernel is the faster of the two, and up to `kFewRowsTokens` it may be.
constexpr int kMostFewRows = 4;
// The driver keeps this much shared memory for each block.
constexpr int kReservedBytes = 1024;
// A large product runs at the card's power limit, and this tiling moves the fewest bytes.
constexpr LinearTiling kLarge{
    .weight_rows = 128, .tokens = 256, .splits = 1, .stages = 4, .row_peers = 2};
constexpr int64_t kFewestLargeRows = 1024;

}  // namespace

TilingChoice::TilingChoice(const LinearShape& shape, bool has_aligned_output)
    : shape_(shape),
      n_(shape.weight.shape[0]),
      k_(shape.weight.shape[1]),
      multiprocessors_(gpu_facts(shape.weight.device).num_multiprocessors),
      most_bytes_(gpu_facts(shape.weight.device).shared_bytes),
      can_use_hopper_(has_aligned_output && gpu_facts(shape.weight.device).has_wgmma) {}

size_t TilingChoice::shared_bytes(const LinearTiling& tiling) const {
  const int64_t bytes = !is_hopper(tiling) ? few_rows_shared_bytes(shape_, tiling)
                        : can_use_hopper_  ? hopper_shared_bytes(shape_, tiling)
                                           : 0;
  return bytes <= most_bytes_ ? bytes : 0;
}

bool TilingChoice::shrink_to_fit(LinearTiling& tiling, int64_t bytes, int fewest_stages) const {
  for (; tiling.stages >= fewest_stages; --tiling.stages) {
    if (const int64_t needed = shared_bytes(tiling); needed > 0 && needed <= bytes) {
      return true;
    }
  }
  return false;
}

std::vector<LinearTiling> TilingChoice::few_rows_tilings() const {
  std::vector<LinearTiling> tilings;
  const int64_t steps = ceil_div<int64_t>(k_, kFewRowsStep);
  for (const int rows : kFewRowsTileRows) {
    for (int warps = 4; warps <= 16 && warps - 4 < steps; warps += 4) {
      for (int stages = 1; stages <= 4 && (stages - 1) * warps < steps; ++stages) {
        if (const LinearTiling tiling{rows, kFewRowsTokens, warps, stages}; shared_bytes(tiling)) {
          tilings.push_back(tiling);
        }
      }
    }
  }
  return tilings;
}

std::vector<LinearTiling> TilingChoice::hopper_tilings() const {
  std::vector<LinearTiling> tilings;
  const int most_tokens = kHopperTileTokens.back();
  const int64_t steps = ceil_div<int64_t>(k_, kHopperStep);
  int previous = 0;
  for (const int tokens : kHopperTileTokens) {
    // Tiles that cover the rows in up to four pieces, where no smaller one does in as many.
    const int64_t pieces = ceil_div<int64_t>(shape_.rows, tokens);
    const bool is_useful =
        (pieces <= 4 || tokens == most_tokens) && previous * pieces < shape_.rows;
    previous = tokens;
    for (int rows = 64; is_useful && rows <= 256; rows += 64) {
      for (int splits = 1; splits <= std::clamp<int64_t>(steps / 2, 1, 8); ++splits) {
        // Rings that take all and half of a multiprocessor's shared memory.
        const int most_stages = std::clamp<int64_t>(ceil_div<int64_t>(steps, splits), 2, 16);
        LinearTiling tiling{rows, tokens, splits, most_stages};
        for (const int bytes : {most_bytes_, most_bytes_ / 2 - kReservedBytes}) {
          if (shrink_to_fit(tiling, bytes, std::min(3, most_stages)) &&
              (tilings.empty() || tilings.back() != tiling)) {
            tilings.push_back(tiling);
          }
        }
      }
    }
  }
  // With few tokens there is little to share.
  for (size_t index = 0, plain = tilings.size(); shape_.rows > 32 && index < plain; ++index) {
    for (const auto [row_peers, token_peers] :
         {std::pair{2, 1}, {1, 2}, {4, 1}, {2, 2}, {1, 4}, {4, 2}, {2, 4}}) {
      LinearTiling tiling = tilings[index];
      tiling.row_peers = row_peers;
      tiling.token_peers = token_peers;
      if (shared_bytes(tiling) > 0 &&
          ceil_div<int64_t>(shape_.rows, tiling.tokens) % token_peers == 0) {
        tilings.push_back(tiling);
      }
    }
  }
  return tilings;
}

// About one block for each multiprocessor, or many small ones. A block that can hold all its
// weights has as many warps as steps, so that little is left to do once the tokens come.
LinearTiling TilingChoice::best_few_rows() const {
  constexpr int64_t kWholeTileBytes = 96 << 10;
  int rows = 32 * k_ * 2 > 2 * kWholeTileBytes ? 16 : 32;
  bool is_one_wave = false;
  for (const int fewer : std::views::reverse(kFewRowsTileRows)) {
    if (n_ <=
        multiprocessors_ * fewer * (fewer == 48 && fewer * k_ * 2 <= kWholeTileBytes ? 2 : 1)) {
      rows = fewer;
      is_one_wave = true;
    }
  }
  const int64_t steps = ceil_div<int64_t>(k_, kFewRowsStep);
  LinearTiling tiling{rows, kFewRowsTokens, rows == 8 ? 16 : 8, rows == 32 ? 2 : 4};
  if (rows * k_ * 2 <= kWholeTileBytes) {
    // The widest tile takes the most registers, and must leave some to its neighbours.
    tiling.splits = std::min<int64_t>(rows == 48 ? 4 : 16, round_up<int64_t>(steps, 4));
  } else if (rows == 32 && is_one_wave && rows * k_ * 2 <= kWholeTileBytes * 3 / 2) {
    // So short a product gains more from leaving room to its neighbours than from a deep ring.
    tiling = {rows, kFewRowsTokens, 12, 1};
  } else if (rows == 48 || (rows == 32 && !is_one_wave)) {
    tiling = {rows, kFewRowsTokens, 4, rows == 48 ? 4 : 3};
  }
  for (const int stages = tiling.stages; tiling.splits >= 4; tiling.splits -= 4) {
    tiling.stages = std::min<int64_t>(stages, ceil_div<int64_t>(steps, tiling.splits));
    if (shrink_to_fit(tiling, most_bytes_, 1)) {
      break;
    }
  }
  return tiling;
}

LinearTiling TilingChoice::best() const {
  if (shape_.rows <= kMostFewRows || !can_use_hopper_) {
    return best_few_rows();
  }
  if (shape_.rows >= kFewestLargeRows && shared_bytes(kLarge) > 0) {
    return kLarge;
  }
  return cheapest();
}

LinearTiling TilingChoice::cheapest() const {
  // Weighing all tilings takes longer than a launch.
  constexpr size_t kMostRemembered = 4096;
  thread_local std::map<std::tuple<int, int64_t, int64_t, int64_t, bool>, LinearTiling> remembered;
  if (remembered.size() == kMostRemembered) {
    remembered.clear();
  }
  LinearTiling& tiling =
      remembered[{shape_.weight.device.cuda_index, shape_.rows, n_, k_, shape_.normed}];
  if (tiling == LinearTiling{}) {
    double least = std::numeric_limits<double>::infinity();
    for (const LinearTiling& other : hopper_tilings()) {
      if (const double cost = hopper_cost(shape_, other); cost < least) {
        least = cost;
        tiling = other;
      }
    }
  }
  return tiling;
}

std::vector<LinearTiling> TilingChoice::all() const {
  std::vector<LinearTiling> tilings{best()};
  const auto add = [&](const std::vector<LinearTiling>& more) {
    std::ranges::remove_copy(more, std::back_inserter(tilings), LinearTiling(tilings.front()));
  };
  if (shape_.rows <= kFewRowsTokens || !can_use_hopper_) {
    add(few_rows_tilings());
  }
  if (can_use_hopper_ && shape_.rows > 1) {
    add(hopper_tilings());
  }
  return tilings;
}

// A small product is mostly start and end, where only ours overlaps with its neighbours. A large
// one is as fast as torch's at best, and gains only the pass that a separate activation takes. That
// holds for every large size, since an engine's largest step must be the one that takes most
// memory.
bool TilingChoice::is_faster() const {
  constexpr int64_t kSmallElements = 10 << 20;
  constexpr int64_t kVocabularyRows = 64 << 10;
  constexpr double kNormCost = 0.82;  // Of a kernel of its own, fitted with `hopper_cost`.
  if (!can_use_hopper_) {
    return shape_.rows <= kFewRowsTokens;
  }
  if (shape_.normed) {
    const TilingChoice plain({shape_.weight, shape_.rows, shape_.gated}, can_use_hopper_);
    return shape_.rows <= kFewRowsTokens ||
           (shape_.rows < kFewestLargeRows &&
            hopper_cost(shape_, best()) <= hopper_cost(plain.shape_, plain.best()) + kNormCost);
  }
  if (shape_.rows < kFewestLargeRows) {
    return shape_.rows <= (n_ >= kVocabularyRows ? 128 : n_ * k_ <= kSmallElements ? 512 : 256);
  }
  return shape_.gated;
}

}  // namespace twinllm::kernels::cuda
