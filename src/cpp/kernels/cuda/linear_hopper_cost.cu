// Ranks the tilings of the Hopper product. The figure is no time to rely on: the constants are
// fitted so that the cheapest tiling is near the fastest, in timings of whole decoder layers on an
// H100, for six models of 0.5 to 8 billion weights and 8 to 512 rows.

#include <algorithm>
#include <cmath>

#include "kernels/cuda/linear.cuh"

namespace twinllm::kernels::cuda {
namespace {

// Of one multiprocessor.
constexpr double kFlopsPerMicro = 5.25e6;
constexpr double kLoadedBytesPerMicro = 1.7e5;
constexpr double kWeightReadTokens = 16;  // Reading the weights costs as much as so many tokens.
constexpr double kLoadMicros = 2.37;
constexpr double kMicrosPerNormedToken = 3.25e-4;
// Of the whole GPU. Memory is slower when it is asked for short runs of many rows.
constexpr double kMemoryBytesPerMicro = 3.1e6;
constexpr double kShortRunStages = 0.48;
constexpr double kLossPerRow = 2e-4;
constexpr double kL2BytesPerMicro = 1.17e7;
constexpr double kL2Bytes = 25e6;
constexpr double kShareOfPassFromMemory = 0.065;
// After the last step.
constexpr double kMicrosPerResult = 2e-5;
constexpr double kMicrosPerSentPart = 2.9e-4;
constexpr double kMicrosPerWave = 0.57;
// Shared memory that a small product takes keeps its neighbours from fetching early.
constexpr double kMicrosForAllMemory = 4.87;
constexpr double kMoreWithFewTokens = 3.22;
constexpr double kSmallBytes = 19.5e6;

// A maximum with a rounded corner, since the slowest of several things also suffers from the
// others.
template <typename... Times>
double overlapped(double sharpness, Times... times) {
  return std::pow((std::pow(times, sharpness) + ...), 1 / sharpness);
}

}  // namespace

double hopper_cost(const LinearShape& shape, const LinearTiling& tiling) {
  const Device device = shape.weight.device;
  const auto n = static_cast<double>(shape.weight.shape[0]);
  const auto k = static_cast<double>(shape.weight.shape[1]);
  const double rows = tiling.weight_rows;
  const double tokens = tiling.tokens;
  const int cluster = tiling.splits * tiling.row_peers * tiling.token_peers;
  const double passes = std::ceil(shape.rows / tokens / tiling.token_peers);
  const double blocks = std::ceil(n / rows / tiling.row_peers) * passes * cluster;
  const double steps = std::ceil(k / kHopperStep / tiling.splits);

  const double memory = 1.0 * hopper_shared_bytes(shape, tiling) / gpu_facts(device).shared_bytes;
  const int resident = memory < 0.497 && rows * tokens <= 128 * 96 ? 2 : 1;
  const double slots = hopper_slots(cluster, resident, device);
  const double waves = std::ceil(blocks / slots);
  const double turns =
      std::max(std::ceil(blocks / hopper_slots(cluster, 1, device)), (waves - 1) * resident + 1);
  const bool relaunches = waves > 1 && !can_take_turns(tiling);

  const double step =
      overlapped(8, 2 * rows * (tokens + kWeightReadTokens) * kHopperStep / kFlopsPerMicro,
                 (rows + tokens) * kHopperStep * 2 / kLoadedBytesPerMicro,
                 kLoadMicros / tiling.stages / std::min<double>(resident, turns)) +
      (shape.normed ? tokens * kMicrosPerNormedToken : 0);
  const double bytes = 2 * n * k;
  const double reads = 1 + kShortRunStages / tiling.stages + kLossPerRow * rows +
                       (passes - 1) * (relaunches && bytes > kL2Bytes ? 1 : kShareOfPassFromMemory);
  const double loaded_rows = rows / tiling.token_peers + tokens / tiling.row_peers;
  const double loading = bytes * reads / kMemoryBytesPerMicro +
                         blocks * steps * loaded_rows * kHopperStep * 2 / kL2BytesPerMicro;
  const double ending =
      rows * tokens * (kMicrosPerResult + turns * kMicrosPerSentPart * (1 - 1.0 / tiling.splits)) +
      (relaunches ? (waves - 1) * kMicrosPerWave : 0);
  const double share = std::min(blocks, slots) / gpu_facts(device).num_multiprocessors;
  const double hogging =
      memory * (kMicrosForAllMemory * share + (shape.rows <= 32 ? kMoreWithFewTokens : 0)) /
      (1 + bytes / kSmallBytes);
  return overlapped(2, turns * steps * step, loading) + ending + hogging;
}

}  // namespace twinllm::kernels::cuda
