#pragma once

#include <optional>

#include "base/attention_plan.h"
#include "base/tensor_view.h"

namespace twinllm::kernels {

inline constexpr int kMaxExperts = 256;
inline constexpr int kMaxTopK = 32;
inline constexpr int kMaxExpertSlots = 1024;

/// A mixture of experts. Each token goes to the `top_k` experts with its highest logits, and their
/// results are summed with the softmax of the logits as weights.
struct ExpertsArgs {
  TensorView out;        // [tokens, hidden]; may be `x` itself.
  TensorView x;          // [tokens, hidden]
  TensorView logits;     // [tokens, experts]
  TensorView gate_up;    // [slots, 2 * width, hidden]: an expert's gates, then its ups.
  TensorView down;       // [slots, hidden, width]
  TensorView workspace;  // uint8, at least `experts_workspace_bytes`.
  int32_t top_k = 1;
  /// Scales the weights of a token's experts to a sum of 1.
  bool renormalize = true;
  /// Divides each row of `x` by its root mean square first. The norm's gain belongs in `gate_up`.
  std::optional<float> norm_eps;
  bool accumulate = false;
  /// int32 [experts, 4], a `Share` for each. Without it, expert `i` is in slot `i`.
  std::optional<TensorView> shares;
  /// int64 [experts]. Each grows by the tokens that this call computed for its expert.
  std::optional<TensorView> counts;
  /// Tells padding, which goes to no expert, from tokens. May be null.
  const AttentionPlan* plan = nullptr;
};

void experts(const ExpertsArgs& args);
int64_t experts_workspace_bytes(const TensorView& down, int64_t tokens, int32_t top_k);

namespace cpu {
void experts(const ExpertsArgs& args);
}  // namespace cpu
namespace cuda {
void experts(const ExpertsArgs& args);
}  // namespace cuda

}  // namespace twinllm::kernels
