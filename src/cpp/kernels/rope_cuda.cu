#include <bit>

#include "base/rounding.h"
#include "kernels/cuda/rope.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kThreads = 128;

template <typename T, bool kAligned>
__global__ void rope_kv_write_kernel(Heads<T> heads, const int32_t* positions,
                                     const int32_t* kv_indices, int lanes, bool prefetch) {
  allow_next_kernel();
  if (!prefetch) {
    wait_for_previous_kernel();
  }
  const int token = blockIdx.x;
  const int kv_index = kv_indices[token];
  const int position = positions[token];
  if (kv_index < 0) {
    wait_for_previous_kernel();
    return;
  }
  const int all_heads = heads.num_heads + 2 * heads.num_kv_heads;
  const int head = (blockIdx.y * kThreads + threadIdx.x) / lanes;
  const HeadRotation<T, kAligned> rotation(heads, head, position, lanes);
  // Spare lanes read the last head, since they take part in the shuffles.
  T* source = heads.head(token, min(head, all_heads - 1));
  const int plane = head - heads.num_heads;
  T* target = plane < 0 ? source : heads.cached_at_index(kv_index, plane);
  if (prefetch) {
    wait_for_previous_kernel();
  }
  const auto rotated = rotation.apply(source);
  if (head < all_heads) {
    rotation.write(target, rotated);
  }
}

}  // namespace

void rope_kv_write(const RopeArgs& args, const AttentionPlan& plan, bool prefetch) {
  const AttentionShape& shape = plan.shape;
  const auto lanes = static_cast<int>(std::bit_ceil<unsigned>(ceil_div(shape.head_size, 16)));
  const dim3 grid(plan.bucket.num_tokens,
                  ceil_div((shape.num_heads + 2 * shape.num_kv_heads) * lanes, kThreads));
  dispatch_floating(args.qkv.dtype, [&]<typename T>() {
    launch(has_aligned_heads(args, shape) ? rope_kv_write_kernel<T, true>
                                          : rope_kv_write_kernel<T, false>,
           {grid, kThreads}, args.qkv, Heads<T>(args, shape), plan.positions, plan.kv_indices,
           lanes, prefetch);
  });
}

}  // namespace twinllm::kernels::cuda
