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

/// The sum is taken in steps of this many elements.
inline constexpr int kFewRowsStep = 128;
inline constexpr int kHopperStep = 64;

/// Each returns false, having done nothing, if it has no kernel for this tiling on this GPU.
bool try_linear_few_rows(const LinearArgs& args, const LinearTiling& tiling);
bool try_linear_hopper(const LinearArgs& args, const LinearTiling& tiling);

}  // namespace twinllm::kernels::cuda
