#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/attention_plan.h"
#include "base/tensor_view.h"

namespace twinllm::kernels {

/// A step of a caller who runs no executor. The three lists have one entry for each sequence.
struct StandaloneStep {
  int32_t num_heads = 0;
  std::vector<int32_t> query_lens;
  std::vector<int32_t> kv_lens;
  /// Entries past a sequence's length are not looked at.
  std::vector<std::vector<int32_t>> block_tables;
  /// Sizes to pad the step to, as an executor does for a graph.
  std::optional<int32_t> padded_tokens;
  std::optional<int32_t> padded_sequences;
};

/// A plan that owns its memory and never expires, for caches with the shape and device of
/// `kv_cache`. Its workspace serves one stream at a time.
AttentionPlan make_standalone_plan(const TensorView& kv_cache, const StandaloneStep& step);

}  // namespace twinllm::kernels
