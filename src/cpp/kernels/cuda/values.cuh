#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace twinllm::kernels::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;

/// Elements that move in one instruction.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Packed {
  T elements[kCount];
};

template <int kCount>
using Floats = std::array<float, kCount>;

template <typename T, int kCount>
__device__ __forceinline__ Floats<kCount> unpack(const Packed<T, kCount>& packed) {
  Floats<kCount> values;
  if constexpr (std::is_same_v<T, __nv_bfloat16> && kCount % 2 == 0) {
    // One instruction for each, where the conversion takes two for every second one.
    uint32_t pairs[kCount / 2];
    memcpy(pairs, &packed, sizeof(pairs));
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] = __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xffff0000);
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] = static_cast<float>(packed.elements[i]);
    }
  }
  return values;
}

/// Two 16-bit values in a register, `low` first in memory.
template <typename T>
__device__ __forceinline__ uint32_t pack_pair(float low, float high) {
  uint32_t bits;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

template <int kCount, typename T>
__device__ __forceinline__ Floats<kCount> load(const T* source) {
  const Packed<T, kCount> packed = *reinterpret_cast<const Packed<T, kCount>*>(source);
  return unpack(packed);
}

template <typename T, size_t kCount>
__device__ __forceinline__ void store(T* target, const std::array<float, kCount>& values) {
  if constexpr (sizeof(T) == 2 && kCount % 2 == 0) {
    Packed<uint32_t, kCount / 2> pairs;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      pairs.elements[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    }
    *reinterpret_cast<decltype(pairs)*>(target) = pairs;
  } else {
    Packed<T, kCount> packed;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      packed.elements[i] = static_cast<T>(values[i]);
    }
    *reinterpret_cast<decltype(packed)*>(target) = packed;
  }
}

/// Keeps the compiler from putting off the work that gives these values. What a kernel does before
/// it waits for the previous one is free, and every instruction after that is not. The wait must be
/// under a condition, or the assembler lifts it above that work.
template <typename... Values>
__device__ __forceinline__ void settle(Values&... values) {
  const auto one = []<typename Value>(Value& value) {
    if constexpr (std::is_pointer_v<Value>) {
      asm volatile("" : "+l"(value));
      __builtin_assume(__isGlobal(value));
    } else {
      asm volatile("" : "+r"(value));
    }
  };
  (one(values), ...);
}

template <size_t kCount>
__device__ __forceinline__ float sum_of_squares(const std::array<float, kCount>& values) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    sum = fmaf(values[i], values[i], sum);
  }
  return sum;
}

/// The sum over each run of `lanes` lanes, a power of two. The whole warp takes part.
__device__ __forceinline__ float sum_over_lanes(float value, int lanes = kWarpSize) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    if (distance < lanes) {
      value += __shfl_xor_sync(kAllLanes, value, distance);
    }
  }
  return value;
}

__device__ __forceinline__ float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float silu(float x) {
  return __fdividef(x, 1.0F + fast_exp2(x * -static_cast<float>(M_LOG2E)));
}

}  // namespace twinllm::kernels::cuda
