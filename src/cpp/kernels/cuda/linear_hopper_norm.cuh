#pragma once

// The RMS norm of the Hopper product, which other warps work out while the products run.

#include "kernels/cuda/linear_hopper_ring.cuh"

namespace twinllm::kernels::cuda::hopper {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// Eight lanes take a token, in whatever order its pieces lie. The warp gives every split its sums;
/// a single split gets the scales instead.
template <typename T, int kTokens, bool kTakesTurns>
__device__ void sum_squares(const Place<T, kTokens, kTakesTurns>& at) {
  constexpr int kApart = kNormWarps * kWarpSize / 8;
  constexpr int kOwn = ceil_div(kTokens, kApart);
  const int first = (threadIdx.x - (at.tile.warps + 1) * kWarpSize) / 8;
  const int piece = at.lane % 8;
  Reader reader(at);
  for (int turn = 0; turn < at.turns; ++turn) {
    Floats<kOwn> squares{};
#pragma unroll 1
    for (int step = 0; step < at.steps; ++step) {
      const int stage = reader.take();
      const auto* own = reinterpret_cast<const T*>(at.tokens_in(stage)) + first * kHopperStep;
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {  // The last may be among the weights, and is not used.
        squares[i] += sum_of_squares(load<8>(own + i * kApart * kHopperStep + piece * 8));
      }
      order_async_accesses();  // Or the next copy into the stage could overtake these loads.
      __syncwarp();
      reader.give_back(stage);
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      squares[i] = sum_over_lanes(squares[i], 8);
    }
    if (at.is_split()) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        if (const int token = first + i * kApart; token < kTokens && piece < at.tile.splits) {
          send(squares[i], at.squares(at.split) + token, at.barriers.squares_came,
               at.first_split() + piece);
        }
      }
    } else {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        const float scale = at.p.norm_scale(squares[i]);
        if (const int token = first + i * kApart; token < kTokens && piece == 0) {
          at.squares(turn % 2)[token] = scale;
        }
      }
      sync_at(1, at.tile.readers * kWarpSize);
    }
  }
}

#endif

}  // namespace twinllm::kernels::cuda::hopper
