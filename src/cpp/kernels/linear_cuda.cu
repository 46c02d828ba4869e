#include "base/rounding.h"
#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/linear_tiling.h"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kTokens = 4;

// For float32 and for rows that are not aligned: a warp makes one column for a few tokens.
template <typename T, int kWidth>
__global__ void linear_any_kernel(Linear<T> p) {
  allow_next_kernel();
  wait_for_previous_kernel();
  const int lane = threadIdx.x % kWarpSize;
  const int column = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
  const int first_token = blockIdx.y * kTokens;
  const int tokens = min(kTokens, p.tokens - first_token);
  if (column >= p.n) {
    return;
  }
  Floats<kTokens> sums{};
  Floats<kTokens> up_sums{};
  Floats<kTokens> squares{};
#pragma unroll 2
  for (int i = lane * kWidth; i < p.k; i += kWarpSize * kWidth) {
    const auto weights = load<kWidth>(p.weight[column] + i);
    const auto ups = p.gated ? load<kWidth>(p.weight[p.n + column] + i) : weights;
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      const auto x = load<kWidth>(p.x[first_token + min(token, tokens - 1)] + i);
      squares[token] += sum_of_squares(x);
      for (int j = 0; j < kWidth; ++j) {
        sums[token] += x[j] * weights[j];
        up_sums[token] += x[j] * ups[j];
      }
    }
  }
#pragma unroll
  for (int token = 0; token < kTokens; ++token) {
    const float value =
        activate(p.gated, p.scale(sum_over_lanes(squares[token])),
                 {sum_over_lanes(sums[token]), sum_over_lanes(up_sums[token])}, p.biases(column));
    if (lane == 0 && token < tokens) {
      T& out = p.out[first_token + token][column];
      out = static_cast<T>(p.accumulate ? static_cast<float>(out) + value : value);
    }
  }
}

// A tensor map also needs rows that do not overlap.
bool is_streamable(const TensorView& matrix) {
  return has_aligned_rows(matrix) && matrix.shape[1] > 0 && matrix.strides[0] >= matrix.shape[1];
}

bool has_tilings(const TensorView& weight) {
  return weight.dtype != DataType::kFloat && is_streamable(weight);
}

TilingChoice contiguous_choice(const LinearShape& shape) {
  return {shape, shape.weight.shape[0] % (shape.gated ? 16 : 8) == 0};
}

void linear_slice(const LinearArgs& args) {
  const bool aligned = is_streamable(args.x) && is_streamable(args.weight);
  const bool tiled = aligned && has_tilings(args.weight);
  if (tiled || args.tiling != LinearTiling{}) {
    const TilingChoice choice({args.weight, args.x.shape[0], args.gated, args.norm_eps.has_value()},
                              has_aligned_rows(args.out));
    const LinearTiling tiling = args.tiling != LinearTiling{} ? args.tiling : choice.best();
    const size_t shared_bytes = tiled ? choice.shared_bytes(tiling) : 0;
    require(shared_bytes > 0, "linear: this GPU has no kernel for ", args.weight,
            " with weight_rows=", tiling.weight_rows, ", tokens=", tiling.tokens,
            ", splits=", tiling.splits, ", stages=", tiling.stages,
            ", row_peers=", tiling.row_peers, " and token_peers=", tiling.token_peers);
    is_hopper(tiling) ? linear_hopper(args, tiling) : linear_few_rows(args, tiling, shared_bytes);
    return;
  }
  dispatch_width(args.out.dtype, aligned, [&]<typename T, int kWidth>() {
    const Linear<T> p(args);
    const dim3 grid(ceil_div(p.n, kWarps), ceil_div(p.tokens, kTokens));
    launch(linear_any_kernel<T, kWidth>, {grid, kWarps * kWarpSize}, args.out, p);
  });
}

TensorView slice_rows(TensorView matrix, int64_t first, int64_t most) {
  matrix.data = matrix.as<std::byte>() + first * matrix.strides[0] * size_of(matrix.dtype);
  matrix.shape[0] = std::min(most, matrix.shape[0] - first);
  return matrix;
}

}  // namespace

void linear(const LinearArgs& args) {
  constexpr int64_t kMaxTokens = 65535 * kTokens;  // What the second dimension of a grid holds.
  LinearArgs slice = args;
  for (int64_t first = 0; first < args.x.shape[0]; first += kMaxTokens) {
    slice.x = slice_rows(args.x, first, kMaxTokens);
    slice.out = slice_rows(args.out, first, kMaxTokens);
    linear_slice(slice);
  }
}

bool linear_is_faster(const LinearShape& shape) {
  return has_tilings(shape.weight) ? contiguous_choice(shape).is_faster() : shape.rows <= kTokens;
}

std::vector<LinearTiling> linear_tilings(const LinearShape& shape) {
  return has_tilings(shape.weight) ? contiguous_choice(shape).all() : std::vector<LinearTiling>{};
}

}  // namespace twinllm::kernels::cuda
