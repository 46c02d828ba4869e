#include "kernels/cuda/elementwise.cuh"
#include "kernels/embedding.h"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kThreads = 128;

template <typename T, int kWidth>
__global__ void embedding_kernel(Rows<T> out, Rows<const T> table, Rows<const int32_t> ids,
                                 int64_t vocab, int64_t hidden) {
  // A step begins here. In this order no later kernel overlaps the step before or the upload of the
  // plan, which is what lets them prefetch.
  wait_for_previous_kernel();
  allow_next_kernel();
  const int32_t id = *ids[blockIdx.x];
  const bool known = id >= 0 && id < vocab;
  for (int64_t i = threadIdx.x * kWidth; i < hidden; i += kThreads * kWidth) {
    store(out[blockIdx.x] + i, known ? load<kWidth>(table[id] + i) : Floats<kWidth>{});
  }
}

}  // namespace

void embedding(const EmbeddingArgs& args) {
  const bool aligned = has_aligned_rows(args.out) && has_aligned_rows(args.table);
  dispatch_width(args.out.dtype, aligned, [&]<typename T, int kWidth>() {
    const LaunchShape shape{.grid = static_cast<unsigned>(args.out.shape[0]), .block = kThreads};
    launch(embedding_kernel<T, kWidth>, shape, args.out, Rows<T>(args.out),
           Rows<const T>(args.table), Rows<const int32_t>(args.ids), args.table.shape[0],
           args.table.shape[1]);
  });
}

}  // namespace twinllm::kernels::cuda
