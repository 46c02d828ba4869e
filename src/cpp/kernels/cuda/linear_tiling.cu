#include <algorithm>
#include <cmath>
#include <map>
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
  for (const int rows : {8, 16, 32, 48}) {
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
  const int most_tokens = shape_.normed ? kHopperNormTokens : 256;
  const int64_t steps = ceil_div<int64_t>(k_, kHopperStep);
  int previous = 0;
  for (const int tokens : {16, 32, 64, 96, 128, 160, 192, 256}) {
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
  return tilings;
}

// About one block for each multiprocessor. A block that can hold all its weights has as many warps
// as steps, so that little is left to do once the tokens come; any other has a deep ring.
LinearTiling TilingChoice::best_few_rows() const {
  constexpr int64_t kWholeTileBytes = 96 << 10;
  int rows = 48;
  for (const int fewer : {32, 16, 8}) {
    rows = 2 * n_ <= 3 * multiprocessors_ * fewer ? fewer : rows;
  }
  const int64_t steps = ceil_div<int64_t>(k_, kFewRowsStep);
  const int deep_warps = rows == 48 ? 4 : rows == 8 ? 16 : 8;
  const int warps = rows * k_ * 2 <= kWholeTileBytes
                        ? std::min<int64_t>(16, round_up<int64_t>(steps, 4))
                        : deep_warps;
  LinearTiling tiling{rows, kFewRowsTokens, warps};
  for (; tiling.splits >= 4; tiling.splits -= 4) {
    tiling.stages = std::min<int64_t>(4, ceil_div<int64_t>(steps, tiling.splits));
    if (shrink_to_fit(tiling, most_bytes_, 1)) {
      break;
    }
  }
  return tiling;
}

// The constants are fitted to timings of whole decoder layers on an H100.
double TilingChoice::expected_micros(const LinearTiling& tiling) const {
  const double rows = tiling.weight_rows;
  const double tokens = tiling.tokens;
  const double stages = tiling.stages;
  const double pieces = std::ceil(shape_.rows / tokens);
  const double blocks = std::ceil(n_ / rows) * pieces * tiling.splits;
  const double steps = std::ceil(k_ / (1.0 * kHopperStep * tiling.splits));
  const double share = 1.0 * shared_bytes(tiling) / most_bytes_;
  const double resident = share < 0.5 && rows * tokens <= 128 * 128 ? 2 : 1;
  const double usable = multiprocessors_ * (tiling.splits <= 2 ? 1 : 0.844);
  const double turns = std::ceil(blocks / usable);
  const double waves = std::ceil(turns / resident);
  const double first = std::max(
      {tokens * 128 / 88200, (rows + (shape_.normed ? 64 : 0)) * tokens * 128 / 6.94e6, 0.144});
  const double step =
      std::max({first, (rows + tokens) * 128 / 88200, 2.8 / (stages * std::min(resident, turns))});
  const double busy = turns * steps * step - 0.308 * std::min(stages, steps) * (step - first);
  const double bytes = 2.0 * n_ * k_;
  double memory = bytes * (waves > 1 && bytes > 25e6 ? pieces : 1) / 3.1e6 +
                  (bytes * pieces + blocks * steps * tokens * 128) / 1.03e7;
  memory *= 1 + 0.145 * stages * rows * 128 * std::min(blocks, usable * resident) / 2.5e7;
  const double ending = rows * tokens * 0.4e-4 +
                        (tiling.splits > 1 ? rows * tokens * 2.06e-4 + 0.067 * tiling.splits : 0);
  return std::hypot(busy, memory) + 0.343 * waves + turns * ending +
         3 * std::min(turns, resident) * share + (turns > 1 ? 0.17 : 0);
}

LinearTiling TilingChoice::best() const {
  if (shape_.rows <= kMostFewRows || !can_use_hopper_) {
    return best_few_rows();
  }
  // Weighing all tilings takes longer than a launch.
  constexpr size_t kMostRemembered = 4096;
  thread_local std::map<std::tuple<int, int64_t, int64_t, int64_t, bool>, LinearTiling> remembered;
  if (remembered.size() == kMostRemembered) {
    remembered.clear();
  }
  LinearTiling& tiling =
      remembered[{shape_.weight.device.cuda_index, shape_.rows, n_, k_, shape_.normed}];
  if (tiling == LinearTiling{}) {
    tiling = std::ranges::min(hopper_tilings(), {},
                              [&](const LinearTiling& one) { return expected_micros(one); });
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

int64_t tiled_row_limit(const TensorView& weight, bool normed) {
  // A small product is mostly start and end, where torch's cannot overlap with its neighbours.
  constexpr int64_t kSmallElements = 8 << 20;
  if (!gpu_facts(weight.device).has_wgmma) {
    return kFewRowsTokens;
  }
  const bool is_small = weight.numel() <= kSmallElements;
  return normed ? (is_small ? 128 : kHopperNormTokens) : is_small ? 256 : 160;
}

}  // namespace twinllm::kernels::cuda
