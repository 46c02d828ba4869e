#pragma once

// How the Hopper product lies in shared memory and on the grid. The host works out all that takes a
// division, since a block that starts late is on the step's critical path from its first
// instruction.

#include <algorithm>

#include "base/rounding.h"
#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace twinllm::kernels::cuda::hopper {

inline constexpr int kMaxStages = 16;
inline constexpr int kMaxWarps = 16;
/// They sum the tokens' squares. With the warp that loads they make a warpgroup, which takes no
/// more of the registers' share than that warp alone.
inline constexpr int kNormWarps = 3;
inline constexpr int kWarpRows = 16;
inline constexpr int kRowBytes = kHopperStep * 2;
/// A warp's results come in groups of eight tokens, four values for each lane.
inline constexpr int kGroupBytes = kWarpSize * sizeof(float4);

struct alignas(16) Barriers {
  Barrier full[kMaxStages];
  Barrier empty[kMaxStages];
  Barrier parts_came[kMaxWarps];
  Barrier squares_came;
};

/// Shared memory holds the ring, an inbox for the cluster's parts, the `Barriers`, and the tokens'
/// sums of squares. A large inbox takes the place of the ring, and then nothing is sent until every
/// block has multiplied.
struct Tile {
  static constexpr int kSmallInboxBytes = 24 << 10;

  int rows;
  int splits;
  int stages;
  int row_peers;
  int token_peers;
  int warps;    // That multiply.
  int readers;  // Warps that read the ring.
  Divisor by_splits;
  int fewest_steps;
  int longer_splits;  // The first so many take one step more.
  int loaded_rows;    // By each of the peers.
  int loaded_tokens;
  /// A bit for each block that the first of the peers loads into; 0 without peers.
  int weight_receivers = 0;
  int token_receivers = 0;
  int stage_bytes;
  int groups_each;  // The most of one warp's groups that one block adds up.
  int inbox_offset;
  int barriers_offset;
  int bytes;

  Tile(const LinearTiling& tiling, int k, bool normed)
      : rows(tiling.weight_rows),
        splits(tiling.splits),
        stages(tiling.stages),
        row_peers(tiling.row_peers),
        token_peers(tiling.token_peers),
        warps(rows / kWarpRows),
        readers(warps + (normed ? kNormWarps : 0)),
        by_splits(splits),
        fewest_steps(ceil_div(k, kHopperStep) / splits),
        longer_splits(ceil_div(k, kHopperStep) % splits),
        loaded_rows(rows / token_peers),
        loaded_tokens(tiling.tokens / row_peers),
        stage_bytes((rows + tiling.tokens) * kRowBytes),
        groups_each(ceil_div(tiling.tokens / 8, splits)) {
    for (int peer = 0; token_peers > 1 && peer < token_peers; ++peer) {
      weight_receivers |= 1 << (peer * splits * row_peers);
    }
    for (int peer = 0; row_peers > 1 && peer < row_peers; ++peer) {
      token_receivers |= 1 << (peer * splits);
    }
    const int inbox_bytes = splits == 1 ? 0 : warps * groups_each * splits * kGroupBytes;
    inbox_offset = inbox_bytes <= kSmallInboxBytes ? stages * stage_bytes : 0;
    barriers_offset = std::max(stages * stage_bytes, inbox_offset + inbox_bytes);
    const int squares = normed ? std::max(splits, 2) * tiling.tokens : 0;
    bytes = kSwizzleAlignment + barriers_offset + sizeof(Barriers) + squares * sizeof(float);
  }

  __device__ bool has_inbox_in_ring() const { return inbox_offset == 0; }
};

/// The clusters that a product takes. When they do not all fit on the GPU, those that do take turns
/// through them, so that a ring never runs dry.
struct Extent {
  /// Clusters that run together stay within this many tokens, which L2 then holds.
  static constexpr int kBandTokens = 2048;

  int row_clusters;
  int token_clusters;
  int band;  // In token clusters.
  /// Cycles before the first load of weights, and between the others of the first lap.
  int first_pause = 0;
  int pause = 0;

  __device__ int2 rows_and_tokens(int cluster) const {
    const int first = cluster / (band * row_clusters) * band;
    const int width = min(band, token_clusters - first);
    const int within = cluster - first * row_clusters;
    return {within / width, first + within % width};
  }
};

/// The first output of a tile.
struct Corner {
  int column;
  int token;
};

/// What is particular to one block.
template <typename T, int kTokens, bool kTakesTurns>
struct Place {
  const Linear<T>& p;
  const Tile& tile;
  const Extent& extent;
  char* ring;

  Barriers& barriers = *reinterpret_cast<Barriers*>(ring + tile.barriers_offset);
  int lane = threadIdx.x % kWarpSize;
  // By way of a shuffle, so that the compiler knows that the whole warp agrees.
  int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  int split = blockIdx.x;
  int row_peer = blockIdx.y & (tile.row_peers - 1);
  int token_peer = blockIdx.z & (tile.token_peers - 1);
  int first_step = split * tile.fewest_steps + min(split, tile.longer_splits);
  int steps = tile.fewest_steps + (split < tile.longer_splits ? 1 : 0);
  int first_lap = min(tile.stages, steps);
  int first_cluster = blockIdx.y / tile.row_peers;
  int clusters_at_once = gridDim.y / tile.row_peers;
  int turns = kTakesTurns ? ceil_div(extent.row_clusters * extent.token_clusters - first_cluster,
                                     clusters_at_once)
                          : 1;

  __device__ Corner corner(int turn) const {
    int2 at{static_cast<int>(blockIdx.y), static_cast<int>(blockIdx.z)};
    if constexpr (kTakesTurns) {
      at = extent.rows_and_tokens(first_cluster + turn * clusters_at_once);
      at = {at.x * tile.row_peers + row_peer, at.y * tile.token_peers + token_peer};
    }
    return {at.x * p.columns_of(tile.rows), at.y * kTokens};
  }

  /// The rank in the cluster of the block with this one's split and these places among the peers.
  __device__ int rank(int of_rows, int of_tokens) const {
    return split + tile.splits * (of_rows + tile.row_peers * of_tokens);
  }

  /// The rank of the first of the blocks that split this tile's sum.
  __device__ int first_split() const { return rank(row_peer, token_peer) - split; }
  __device__ bool is_split() const { return !kTakesTurns && tile.splits > 1; }
  /// The blocks that load into this one's ring, which are also those that it loads into.
  __device__ int peers() const { return tile.row_peers + tile.token_peers - 1; }
  __device__ char* tokens_in(int stage) const { return ring + stage * tile.stage_bytes; }
  __device__ char* weights_in(int stage) const { return tokens_in(stage) + kTokens * kRowBytes; }
  /// Those of one split or, with a single split, of one turn in two.
  __device__ float* squares(int index) const {
    return reinterpret_cast<float*>(&barriers + 1) + index * kTokens;
  }
};

}  // namespace twinllm::kernels::cuda::hopper
