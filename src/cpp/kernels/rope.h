#pragma once

#include <optional>

#include "base/attention_plan.h"
#include "base/tensor_view.h"

namespace twinllm::kernels {

/// Prepares a step's new tokens for attention: normalizes each query and key head, rotates it,
/// leaves the queries in `qkv`, and writes keys and values to the cache. Padding is passed over.
struct RopeArgs {
  /// [tokens, (heads + 2 * kv_heads) * head_size]: queries, keys, values.
  TensorView qkv;
  /// One layer: [blocks, 2, kv_heads, block_size, head_size], keys then values.
  TensorView kv_cache;
  /// float32 [>= max_seq_len, head_size]: for each position its cosines, then its sines. Element
  /// `i` of a head pairs with element `i + head_size / 2`. Without it nothing is rotated.
  std::optional<TensorView> cos_sin;
  /// [head_size] gains of an RMS norm over each head, given both or neither.
  std::optional<TensorView> q_norm;
  std::optional<TensorView> k_norm;
  float norm_eps = 0;
};

void rope_kv_write(const RopeArgs& args, const AttentionPlan& plan);
/// The checks of `rope_kv_write`, for an `operation` that includes it.
void check_rope(const char* operation, const RopeArgs& args, const AttentionPlan& plan);

namespace cpu {
void rope_kv_write(const RopeArgs& args, const AttentionPlan& plan);
}
namespace cuda {
/// With `prefetch` it reads the plan and the tables while the kernel before it runs.
void rope_kv_write(const RopeArgs& args, const AttentionPlan& plan, bool prefetch = false);
}  // namespace cuda

}  // namespace twinllm::kernels
