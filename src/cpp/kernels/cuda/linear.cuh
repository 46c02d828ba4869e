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
  __device__ float scale(float squares) const { return norm ? norm_scale(squares) : 1.0F; }
  __device__ float norm_scale(float squares) const {
    return rsqrtf(fmaf(squares, inverse_k, norm_eps));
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
inline constexpr int kFewRowsTokens = 16;
/// The sizes of tile that each kernel is compiled for, in weight rows and in tokens.
inline constexpr std::array kFewRowsTileRows{8, 16, 32, 48};
inline constexpr std::array kHopperTileTokens{16, 32, 64, 96, 128, 160, 192, 224, 256};

/// The shared memory that each of the two kernels takes with a tiling; 0 if it has no such tiling.
int64_t few_rows_shared_bytes(const LinearShape& shape, const LinearTiling& tiling);
int64_t hopper_shared_bytes(const LinearShape& shape, const LinearTiling& tiling);

/// Whether blocks of the Hopper kernel stay for further tiles. Smaller tiles overlap by sharing a
/// multiprocessor.
constexpr bool can_take_turns(const LinearTiling& tiling) {
  return tiling.tokens >= 96 && tiling.splits == 1;
}

/// How many blocks run at once in clusters of this size, if so many fit on a multiprocessor.
int hopper_slots(int cluster, int per_multiprocessor, Device device);
/// The lower, the faster a tiling is expected to be. About microseconds.
double hopper_cost(const LinearShape& shape, const LinearTiling& tiling);

void linear_few_rows(const LinearArgs& args, const LinearTiling& tiling, size_t shared_bytes);
void linear_hopper(const LinearArgs& args, const LinearTiling& tiling);

}  // namespace twinllm::kernels::cuda
