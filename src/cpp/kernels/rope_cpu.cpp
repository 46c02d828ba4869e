#include <cstring>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/threads.h"
#include "kernels/rope.h"

namespace twinllm::kernels::cpu {

void rope_kv_write(const RopeArgs& args, const AttentionPlan& plan) {
  const Routines& loops = routines(args.qkv.dtype);
  const AttentionShape& shape = plan.shape;
  const int64_t size = shape.head_size;
  for_each_row(args.qkv.shape[0], args.qkv.shape[1], [&](int64_t token) {
    const int32_t index = plan.kv_indices[token];
    if (index < 0) {
      return;
    }
    const float* cos_sin = nullptr;
    if (args.cos_sin) {
      cos_sin = args.cos_sin->as<float>() + plan.positions[token] * args.cos_sin->strides[0];
    }
    const auto prepare = [&](void* to, const void* from, const std::optional<TensorView>& gains) {
      const float scale = gains ? loops.inverse_rms(from, size, args.norm_eps) : 1.0F;
      loops.transform_row(to, from, size, scale, gains ? gains->data : nullptr, cos_sin);
    };
    const auto new_head = [&](int64_t head) { return row_of(args.qkv, token, head * size); };
    // Both count keys and values as one run of heads.
    const auto cached_head = [&](int64_t head) {
      return row_of(args.kv_cache, index / shape.block_size,
                    (head * shape.block_size + index % shape.block_size) * size);
    };
    for (int64_t head = 0; head < shape.num_heads; ++head) {
      prepare(new_head(head), new_head(head), args.q_norm);
    }
    for (int64_t key = 0; key < shape.num_kv_heads; ++key) {
      const int64_t value = shape.num_kv_heads + key;
      prepare(cached_head(key), new_head(shape.num_heads + key), args.k_norm);
      std::memcpy(cached_head(value), new_head(shape.num_heads + value),
                  size * size_of(args.qkv.dtype));
    }
  });
}

}  // namespace twinllm::kernels::cpu
