#pragma once

#include <optional>
#include <vector>

#include "base/sampling_config.h"
#include "base/sampling_plan.h"
#include "base/tensor_view.h"

namespace twinllm::kernels {

/// The rows of a plan that is made without an executor. `prompts`, `outputs`, `sample_indices` and
/// `scored_tokens` each have an entry for every row, or are empty.
struct SamplingBatch {
  /// A row without a config reports on its scored token, and is passed over if there are none.
  std::vector<std::optional<SamplingConfig>> configs;
  std::vector<std::vector<int32_t>> prompts;
  std::vector<std::vector<int32_t>> outputs;
  std::vector<int32_t> end_ids;
  std::vector<int32_t> sample_indices;
  std::vector<int32_t> scored_tokens;
  std::optional<int32_t> top_logprobs;
};

/// A plan with memory of its own, for logits of the same shape and device as `logits`.
SamplingPlan make_sampling_plan(const TensorView& logits, const SamplingBatch& batch);

enum class SampledField : uint8_t { kToken, kLogprob, kRank, kTopTokens, kTopLogprobs };

/// A view of one field of all results of a plan from `make_sampling_plan`, on the plan's device.
/// What `sample` has not written reads as -1 or NaN.
SharedTensor sampled_field(const SamplingPlan& plan, SampledField field);

}  // namespace twinllm::kernels
