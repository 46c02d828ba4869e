#pragma once

#include "kernels/cuda/elementwise.cuh"
#include "kernels/linear.h"

namespace twinllm::kernels::cuda {

/// `LinearArgs` as a kernel takes them.
template <typename T>
struct Linear {
  Rows<T> out;
  Rows<const T> x;
  Rows<const T> weight;
  const T* bias;
  int tokens;
  int n;
  int k;
  float inverse_k;
  float norm_eps;
  bool norm;
  bool gated;
  bool accumulate;
  bool prefetch;

  explicit Linear(const LinearArgs& args)
      : out(args.out),
        x(args.x),
        weight(args.weight),
        bias(data_or_null<T>(args.bias)),
        tokens(static_cast<int>(args.x.shape[0])),
        n(static_cast<int>(args.out.shape[1])),
        k(static_cast<int>(args.x.shape[1])),
        inverse_k(1.0F / static_cast<float>(k)),
        norm_eps(args.norm_eps.value_or(0)),
        norm(args.norm_eps.has_value()),
        gated(args.gated),
        accumulate(args.accumulate),
        prefetch(args.prefetch) {}

  /// The output columns that a tile of `weight_rows` rows makes. When gated, the first half of the
  /// tile holds gates and the second half their ups.
  __host__ __device__ int columns_of(int weight_rows) const {
    return gated ? weight_rows / 2 : weight_rows;
  }

  /// What the products of a token with this sum of squares are multiplied by.
  __device__ float scale(float squares) const {
    return norm ? rsqrtf(fmaf(squares, inverse_k, norm_eps)) : 1.0F;
  }

  /// The bias of `column`, and that of its up.
  __device__ float2 biases(int column) const {
    return bias == nullptr ? float2{} : float2{bias[column], bias[gated ? n + column : column]};
  }
};

/// One result, before accumulation, from a column's product and that of its up.
__device__ __forceinline__ float activate(bool gated, float scale, float2 products, float2 biases) {
  const float value = fmaf(products.x, scale, biases.x);
  return gated ? silu(value) * fmaf(products.y, scale, biases.y) : value;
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

/// The sum is taken in steps of this many elements.
inline constexpr int kFewRowsStep = 128;
inline constexpr int kHopperStep = 64;
inline constexpr int kFewRowsTokens = 16;
/// The most tokens in a tile of the Hopper kernel that can be normalized.
inline constexpr int kHopperNormTokens = 64;

/// The shared memory that each of the two kernels takes with a tiling; 0 if it has no such tiling.
int64_t few_rows_shared_bytes(const LinearShape& shape, const LinearTiling& tiling);
int64_t hopper_shared_bytes(const LinearShape& shape, const LinearTiling& tiling);

void linear_few_rows(const LinearArgs& args, const LinearTiling& tiling, size_t shared_bytes);
void linear_hopper(const LinearArgs& args, const LinearTiling& tiling, size_t shared_bytes);

}  // namespace twinllm::kernels::cuda
