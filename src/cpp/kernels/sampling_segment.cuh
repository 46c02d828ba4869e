// One warp holds one segment of a row of logits, each lane a run of neighbouring tokens.
#pragma once

#include "kernels/cuda_launch.cuh"
#include "kernels/sampling_bans.h"
#include "kernels/sampling_row.h"

namespace twinllm::kernels::sampling {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;
inline constexpr int kRunTokens = kSegmentTokens / kWarpSize;
static_assert(kGroupTokens % kRunTokens == 0, "a run must lie within one group");

/// A lane's logits as they lie in memory. Nothing waits for the load until they are unpacked.
template <typename T>
struct PackedRun {
  uint4 words[kRunTokens * sizeof(T) / sizeof(uint4)];
};

struct Run {
  float logits[kRunTokens];
};

__device__ __forceinline__ int lane_index() {
  return static_cast<int>(threadIdx.x) % kWarpSize;
}
__device__ __forceinline__ int warp_index() {
  return static_cast<int>(threadIdx.x) / kWarpSize;
}

__device__ __forceinline__ int32_t first_token_of_run(int32_t segment) {
  return segment * kSegmentTokens + lane_index() * kRunTokens;
}

/// For unaligned rows and the end of a row. Not inlined, which keeps the usual path's code short.
template <typename T>
__device__ __noinline__ PackedRun<T> gather_run(const T* first, int32_t count) {
  T logits[kRunTokens];
#pragma unroll
  for (int i = 0; i < kRunTokens; ++i) {
    logits[i] = i < count ? first[i] : T(kMinusInfinity);
  }
  PackedRun<T> packed;
  memcpy(&packed, logits, sizeof(packed));
  return packed;
}

template <typename T>
__device__ __forceinline__ PackedRun<T> fetch_run(const T* row, int32_t vocab_size,
                                                  int32_t segment) {
  const int32_t first = first_token_of_run(segment);
  if (reinterpret_cast<uintptr_t>(row) % sizeof(uint4) == 0 && first + kRunTokens <= vocab_size) {
    return *reinterpret_cast<const PackedRun<T>*>(row + first);
  }
  return gather_run(row + first, vocab_size - first);
}

template <typename T>
__device__ __forceinline__ Run unpack(const PackedRun<T>& packed) {
  T logits[kRunTokens];
  memcpy(logits, &packed, sizeof(packed));
  Run run;
#pragma unroll
  for (int i = 0; i < kRunTokens; ++i) {
    run.logits[i] = make_finite(static_cast<float>(logits[i]));
  }
  return run;
}

/// What `Adjustments` are made from. `row` is null when the logits stay as they are.
struct Adjuster {
  const PlannedRow* row = nullptr;
  const int32_t* lists = nullptr;
  int32_t in_flight = -1;
};

/// Not inlined, so that rows without adjustments pay for them with no registers.
inline __device__ __noinline__ Run adjust(Run run, int32_t first_token, Adjuster adjuster) {
  Adjustments adjustments(*adjuster.row, adjuster.lists, adjuster.in_flight, first_token);
  for (int offset = adjustments.token() - first_token; offset < kRunTokens;
       offset = adjustments.token() - first_token) {
    // Selects in place of indexing keep the run in registers.
    float logit = 0;
#pragma unroll
    for (int i = 0; i < kRunTokens; ++i) {
      logit = i == offset ? run.logits[i] : logit;
    }
    logit = adjustments.apply(logit);
#pragma unroll
    for (int i = 0; i < kRunTokens; ++i) {
      run.logits[i] = i == offset ? logit : run.logits[i];
    }
  }
  if (has_bans(*adjuster.row)) {
    const int32_t group = first_token / kGroupTokens;
    Bans bans(*adjuster.row, adjuster.lists, adjuster.in_flight, group);
    const uint32_t banned = bans.take(group) >> (first_token % kGroupTokens);
#pragma unroll
    for (int i = 0; i < kRunTokens; ++i) {
      run.logits[i] = (banned >> i & 1U) != 0 ? kMasked : run.logits[i];
    }
  }
  return run;
}

__device__ __forceinline__ float segment_max(const Run& run) {
  float top = run.logits[0];
#pragma unroll
  for (int i = 1; i < kRunTokens; ++i) {
    top = fmaxf(top, run.logits[i]);
  }
  return from_order(__reduce_max_sync(kWholeWarp, to_order(top)));
}

__device__ __forceinline__ float segment_mass(const Run& run, float top, float scale) {
  float mass = 0;
#pragma unroll
  for (const float logit : run.logits) {
    float weight;  // exp2f would spend three more instructions on results below 1e-38.
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(weight) : "f"((logit - top) * scale));
    mass += weight;
  }
  // A warp adds integers in one instruction. The mass is from 1 to 256, so no precision is lost.
  constexpr float kUnit = 0x1p23F;
  return static_cast<float>(__reduce_add_sync(kWholeWarp, __float2uint_rn(mass * kUnit))) / kUnit;
}

}  // namespace twinllm::kernels::sampling
