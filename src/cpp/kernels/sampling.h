#pragma once

#include "base/sampling_plan.h"
#include "base/tensor_view.h"

namespace twinllm::kernels {

/// Carries out each row of `plan` on the same row of `logits`, [rows, vocabulary], which it leaves
/// unchanged. NaN counts as minus infinity, and every row gives a token of the vocabulary.
void sample(const TensorView& logits, const SamplingPlan& plan);

namespace cpu {
void sample(const TensorView& logits, const SamplingPlan& plan);
}
namespace cuda {
void sample(const TensorView& logits, const SamplingPlan& plan);
}

}  // namespace twinllm::kernels
