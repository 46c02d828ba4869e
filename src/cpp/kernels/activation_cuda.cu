#include "base/rounding.h"
#include "kernels/activation.h"
#include "kernels/cuda/elementwise.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kThreads = 128;

template <typename T, int kWidth>
__global__ void gated_silu_kernel(Rows<T> out, Rows<const T> gate_up, int64_t n,
                                  unsigned blocks_per_row) {
  allow_next_kernel();
  wait_for_previous_kernel();
  const unsigned row = blockIdx.x / blocks_per_row;
  const int64_t i = (int64_t{blockIdx.x % blocks_per_row} * kThreads + threadIdx.x) * kWidth;
  if (i < n) {
    const auto gate = load<kWidth>(gate_up[row] + i);
    auto values = load<kWidth>(gate_up[row] + n + i);
    for (int j = 0; j < kWidth; ++j) {
      values[j] *= silu(gate[j]);
    }
    store(out[row] + i, values);
  }
}

}  // namespace

void gated_silu(const GatedSiluArgs& args) {
  const bool aligned = has_aligned_rows(args.out) && has_aligned_rows(args.gate_up);
  const int64_t n = args.out.shape[1];
  dispatch_width(args.out.dtype, aligned, [&]<typename T, int kWidth>() {
    const auto blocks_per_row = static_cast<unsigned>(ceil_div<int64_t>(n, kThreads * kWidth));
    launch(gated_silu_kernel<T, kWidth>,
           {static_cast<unsigned>(args.out.shape[0]) * blocks_per_row, kThreads}, args.out,
           Rows<T>(args.out), Rows<const T>(args.gate_up), n, blocks_per_row);
  });
}

}  // namespace twinllm::kernels::cuda
