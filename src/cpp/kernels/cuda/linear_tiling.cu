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
  for (const int fewer : {48, 32, 16, 8}) {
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

// Only ranks tilings: the constants are fitted to timings of whole decoder layers on an H100.
double TilingChoice::expected_micros(const LinearTiling& tiling) const {
  constexpr double kMemoryBytesPerMicro = 3.1e6;
  constexpr double kL2BytesPerMicro = 9.2e6;
  constexpr double kL2Bytes = 25e6;
  constexpr double kFlopsPerMicro = 7.1e6;  // Of one multiprocessor.
  constexpr double kLoadMicros = 3.3;
  constexpr double kMicrosPerResult = 1.5e-5;
  constexpr double kMicrosPerSentPart = 4.7e-4;
  constexpr double kMicrosPerClusterBlock = 0.035;
  // Shared memory that this kernel takes keeps the next one from fetching early.
  constexpr double kMicrosForOneFullMultiprocessor = 3.95;
  constexpr double kMicrosForAllFull = 3.0;
  // A large cluster leaves multiprocessors unused, and then tends to crowd the others.
  constexpr double kShareForLargeClusters = 0.84;
  constexpr double kCrowding = 0.68;
  // Between 1, where loads and products take turns, and infinity, where they overlap in full.
  constexpr double kOverlap = 1.6;

  const double rows = tiling.weight_rows;
  const double tokens = tiling.tokens;
  const int cluster = tiling.splits * tiling.row_peers * tiling.token_peers;
  const double weight_passes = std::ceil(shape_.rows / tokens) / tiling.token_peers;
  const double blocks = std::ceil(n_ / rows / tiling.row_peers) * weight_passes * cluster;
  const double steps = std::ceil(1.0 * k_ / kHopperStep / tiling.splits);
  const double memory_share = 1.0 * shared_bytes(tiling) / most_bytes_;
  const double resident = memory_share < 0.497 && rows * tokens <= 128 * 128 ? 2 : 1;
  const double usable =
      cluster <= 2
          ? multiprocessors_
          : std::max(1.0, std::floor(multiprocessors_ * kShareForLargeClusters / cluster)) *
                cluster;
  const double waves = std::ceil(blocks / (usable * resident));
  const double turns =
      std::lerp(std::max(std::ceil(blocks / multiprocessors_), (waves - 1) * resident + 1),
                std::ceil(blocks / usable), kCrowding);
  const double at_once = std::min(resident, turns);

  const double step_flops = 2 * (rows + (shape_.normed ? 64 : 0)) * tokens * kHopperStep;
  const double stepping =
      turns * steps * std::max(step_flops / kFlopsPerMicro, kLoadMicros / tiling.stages / at_once);
  const double bytes = 2.0 * n_ * k_;
  const double loaded_rows = rows / tiling.token_peers + tokens / tiling.row_peers;
  const double loading =
      bytes * (waves > 1 && bytes > kL2Bytes ? weight_passes : 1) / kMemoryBytesPerMicro +
      blocks * steps * loaded_rows * kHopperStep * 2 / kL2BytesPerMicro;
  const double ending =
      turns * rows * tokens * (kMicrosPerResult + kMicrosPerSentPart * (1 - 1.0 / tiling.splits));
  const double hogging =
      memory_share * (at_once * kMicrosForOneFullMultiprocessor +
                      std::min(blocks, usable * resident) / multiprocessors_ * kMicrosForAllFull);
  return std::pow(std::pow(stepping, kOverlap) + std::pow(loading, kOverlap), 1 / kOverlap) +
         ending + hogging + cluster * kMicrosPerClusterBlock;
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

// torch's product runs on without a pause from tile to tile, which counts in a large one. A small
// one is mostly start and end, where only ours overlaps with its neighbours.
int64_t tiled_row_limit(const TensorView& weight, bool normed) {
  constexpr int64_t kSmallElements = 8 << 20;
  constexpr int64_t kVocabularyRows = 64 << 10;
  if (!gpu_facts(weight.device).has_wgmma) {
    return kFewRowsTokens;
  }
  if (normed) {
    return weight.numel() <= kSmallElements ? 128 : kHopperNormTokens;
  }
  return weight.shape[0] >= kVocabularyRows ? 96 : 256;
}

}  // namespace twinllm::kernels::cuda
