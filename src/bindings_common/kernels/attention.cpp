// These keep the GIL, so that no other thread can end a step while its plan is being read.
#include "kernels/attention.h"

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "bindings_common/api.h"
#include "kernels/standalone_plan.h"

namespace twinllm::bindings {
namespace {

using OptionalTensor = std::optional<TensorView>;

void bind_plan(Module& m) {
  HandleClass<AttentionPlan>(
      m, "AttentionPlan",
      "Who attends to what in one step, for every layer. Sequence i has query_lens[i] new tokens, "
      "the last of its kv_lens[i] positions, which lie in the blocks block_tables[i] of a cache "
      "like kv_cache. An executor's steps bring their own.")
      .constructor(
          [](const TensorView& kv_cache, int32_t num_heads, std::vector<int32_t> query_lens,
             std::vector<int32_t> kv_lens, std::vector<std::vector<int32_t>> block_tables,
             std::optional<int32_t> padded_tokens, std::optional<int32_t> padded_sequences) {
            return std::make_shared<AttentionPlan>(
                kernels::make_standalone_plan(kv_cache, {.num_heads = num_heads,
                                                         .query_lens = std::move(query_lens),
                                                         .kv_lens = std::move(kv_lens),
                                                         .block_tables = std::move(block_tables),
                                                         .padded_tokens = padded_tokens,
                                                         .padded_sequences = padded_sequences}));
          },
          {"kv_cache", "num_heads", "query_lens", "kv_lens", "block_tables",
           arg("padded_tokens", std::nullopt), arg("padded_sequences", std::nullopt)})
      .property(
          "num_tokens", [](const AttentionPlan& plan) { return plan.bucket.num_tokens; },
          "The rows of qkv, padding included.")
      .property(
          "num_sequences", [](const AttentionPlan& plan) { return plan.bucket.num_sequences; },
          "The sequences, padding included.")
      .property(
          "decode_only", [](const AttentionPlan& plan) { return plan.bucket.decode_only; },
          "Whether every sequence has one new token and no prefix is attended to jointly.");
}

void bind(Module& m) {
  bind_plan(m);
  m.function(
      "rope_kv_write",
      [](const TensorView& qkv, const TensorView& kv_cache, const AttentionPlan& plan,
         const OptionalTensor& cos_sin, const OptionalTensor& q_norm, const OptionalTensor& k_norm,
         float norm_eps) {
        kernels::rope_kv_write({qkv, kv_cache, cos_sin, q_norm, k_norm, norm_eps}, plan);
      },
      "Normalizes and rotates each query and key head of qkv, leaves the queries there, and writes "
      "keys and values to kv_cache, [blocks, 2, kv_heads, block_size, head_size]. A row of the "
      "float32 cos_sin holds a position's cosines, then its sines.",
      {"qkv", "kv_cache", "plan", arg("cos_sin", std::nullopt), arg("q_norm", std::nullopt),
       arg("k_norm", std::nullopt), arg("norm_eps", 0.0)});
  m.function(
      "attention",
      [](const TensorView& out, const TensorView& qkv, const TensorView& kv_cache,
         const AttentionPlan& plan, float scale, const OptionalTensor& cos_sin,
         const OptionalTensor& q_norm, const OptionalTensor& k_norm, float norm_eps, int32_t window,
         bool prefetch) {
        kernels::attention({.out = out,
                            .rope = {qkv, kv_cache, cos_sin, q_norm, k_norm, norm_eps},
                            .scale = scale,
                            .window = window,
                            .prefetch = prefetch},
                           plan);
      },
      "rope_kv_write, then each new token attends to the last `window` positions up to its own, or "
      "to all if that is 0. qkv and the padding rows of out are left unspecified. prefetch "
      "promises "
      "that no queued work writes this layer's cached positions, so that a GPU may read them "
      "early.",
      {"out", "qkv", "kv_cache", "plan", "scale", arg("cos_sin", std::nullopt),
       arg("q_norm", std::nullopt), arg("k_norm", std::nullopt), arg("norm_eps", 0.0),
       arg("window", 0), arg("prefetch", false)});
}

const Registration kRegistration("kernels", bind);

}  // namespace
}  // namespace twinllm::bindings
