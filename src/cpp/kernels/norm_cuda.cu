#include <algorithm>

#include "base/rounding.h"
#include "kernels/cuda/elementwise.cuh"
#include "kernels/norm.h"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kMaxThreads = 512;

__device__ float sum_over_block(float value) {
  __shared__ float sums[kMaxThreads / kWarpSize];
  const int lane = threadIdx.x % kWarpSize;
  value = sum_over_lanes(value);
  if (lane == 0) {
    sums[threadIdx.x / kWarpSize] = value;
  }
  __syncthreads();
  return sum_over_lanes(lane < blockDim.x / kWarpSize ? sums[lane] : 0.0F);
}

template <typename T, int kWidth>
__global__ void rms_norm_kernel(Rows<T> out, Rows<const T> x, const T* weight, const int32_t* rows,
                                int64_t rows_stride, int64_t tokens, int hidden, float eps) {
  allow_next_kernel();
  wait_for_previous_kernel();
  const int64_t row = rows != nullptr ? rows[blockIdx.x * rows_stride] : int64_t{blockIdx.x};
  const bool known = row >= 0 && row < tokens;
  const int first = threadIdx.x * kWidth;
  const int step = blockDim.x * kWidth;

  float squares = 0;
  for (int i = first; known && i < hidden; i += step) {
    squares += sum_of_squares(load<kWidth>(x[row] + i));
  }
  const float scale = rsqrtf(sum_over_block(squares) / static_cast<float>(hidden) + eps);
  for (int i = first; i < hidden; i += step) {
    Floats<kWidth> values{};
    if (known) {
      values = load<kWidth>(x[row] + i);
      const auto gains = weight != nullptr ? load<kWidth>(weight + i) : Floats<kWidth>{};
      for (int j = 0; j < kWidth; ++j) {
        values[j] *= weight != nullptr ? scale * gains[j] : scale;
      }
    }
    store(out[blockIdx.x] + i, values);
  }
}

}  // namespace

void rms_norm(const RmsNormArgs& args) {
  const bool aligned = has_aligned_rows(args.out) && has_aligned_rows(args.x) &&
                       (!args.weight || has_aligned_rows(*args.weight));
  const auto hidden = static_cast<int>(args.x.shape[1]);
  dispatch_width(args.out.dtype, aligned, [&]<typename T, int kWidth>() {
    const int threads = std::min(kMaxThreads, round_up(ceil_div(hidden, kWidth), kWarpSize));
    launch(rms_norm_kernel<T, kWidth>,
           {static_cast<unsigned>(args.out.shape[0]), static_cast<unsigned>(threads)}, args.out,
           Rows<T>(args.out), Rows<const T>(args.x), data_or_null<T>(args.weight),
           data_or_null<int32_t>(args.rows), args.rows ? args.rows->strides[0] : 0, args.x.shape[0],
           hidden, args.eps);
  });
}

}  // namespace twinllm::kernels::cuda
