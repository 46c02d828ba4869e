#pragma once

// The two products of a tile, for one warpgroup of 64 query rows: in the background on Hopper, and
// warp by warp elsewhere. Both leave their results in the same registers.

#include "base/attention_plan.h"
#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace twinllm::kernels::cuda {

/// Keys in a step, and the buffers of each kind. The smaller choice fits 168 registers and 99 KB.
struct TileSteps {
  int keys;
  int query_stages;
  int key_stages;
  int value_stages;
};

constexpr TileSteps tile_steps(bool has_wgmma) {
  return has_wgmma ? TileSteps{128, 2, 2, 3} : TileSteps{64, 1, 2, 2};
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr TileSteps kTileSteps = tile_steps(true);
#else
inline constexpr TileSteps kTileSteps = tile_steps(false);
#endif

/// Tiles are shared addresses; `queries` is that of this warpgroup's first row.
template <typename T, int kHeadSize>
struct TileProducts {
  static constexpr int kKeys = kTileSteps.keys;
  using Scores = Floats<kKeys / 2>;
  using Weights = std::array<Fragment, kKeys / 16>;
  using Totals = Floats<kHeadSize / 2>;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __device__ static void start_scores(Scores& scores, uint32_t queries, uint32_t keys) {
    const uint64_t a = tile_descriptor(queries);
    const uint64_t b = tile_descriptor(keys);
    begin_products();
    wgmma<T, false>(scores, a, b);
#pragma unroll
    for (int piece = 2; piece < kHeadSize / 8; piece += 2) {
      wgmma<T>(scores, a + swizzled(kTileRows, 0, piece) / 16, b + swizzled(kKeys, 0, piece) / 16);
    }
    commit_products();
  }

  __device__ static void start_totals(Totals& totals, const Weights& weights, uint32_t values) {
    const uint64_t b = tile_descriptor(values, swizzled(kKeys, 0, 8));
    pin(totals);
    begin_products();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      wgmma<T>(totals, weights[key / 16], b + swizzled(kKeys, key, 0) / 16);
    }
    commit_products();
  }

  /// Waits for `result`, which `kLater` products were started after.
  template <int kLater>
  __device__ static void finish(auto& result) {
    wait_for_products<kLater>();
    pin(result);
  }

  /// Makes the copies that a barrier has just reported visible to the matrix instructions.
  __device__ static void acquire_copies() { order_async_accesses(); }

  __device__ static void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
  }
  __device__ static void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 224;"); }
#else
  __device__ static void start_scores(Scores& scores, uint32_t queries, uint32_t keys) {
    const int lane = threadIdx.x % kWarpSize;
    const int row = threadIdx.x % kWarpgroupSize / kWarpSize * 16 + lane % 16;
    scores = {};
#pragma unroll
    for (int piece = 0; piece < kHeadSize / 8; piece += 2) {
      const Fragment a = load_fragment(queries + swizzled(kTileRows, row, piece + lane / 16));
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        const Fragment b = load_fragment(
            keys + swizzled(kKeys, key + lane % 8 + lane / 16 * 8, piece + lane / 8 % 2));
        mma<T>(&scores[key / 2], a, b[0], b[1]);
        mma<T>(&scores[key / 2 + 4], a, b[2], b[3]);
      }
    }
  }

  __device__ static void start_totals(Totals& totals, const Weights& weights, uint32_t values) {
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
#pragma unroll
      for (int piece = 0; piece < kHeadSize / 8; piece += 2) {
        const Fragment b =
            load_transposed_fragment(values + swizzled(kKeys, key + lane % 16, piece + lane / 16));
        mma<T>(&totals[piece * 4], weights[key / 16], b[0], b[1]);
        mma<T>(&totals[piece * 4 + 4], weights[key / 16], b[2], b[3]);
      }
    }
  }

  template <int kLater>
  __device__ static void finish(auto& /*result*/) {}
  __device__ static void acquire_copies() {}
  __device__ static void give_up_registers() {}
  __device__ static void take_registers() {}
#endif
};

}  // namespace twinllm::kernels::cuda
