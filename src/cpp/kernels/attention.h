#pragma once

#include "base/attention_plan.h"
#include "kernels/rope.h"

namespace twinllm::kernels {

/// One layer's attention: `rope_kv_write`, then each new token attends causally to its sequence's
/// blocks. Afterwards `rope.qkv` and the padding rows of `out` hold unspecified values. Cache
/// entries past a sequence's length never affect the result, even when they are NaN.
struct AttentionArgs {
  TensorView out;  // [tokens, heads * head_size]
  RopeArgs rope;
  float scale = 0;
  /// A token sees this many positions, its own included; 0 for all.
  int32_t window = 0;
  /// Promises that no work still queued on the stream writes the cached positions of this layer,
  /// so that a GPU may fetch them while the kernel before this one runs.
  bool prefetch = false;
};

void attention(const AttentionArgs& args, const AttentionPlan& plan);

namespace cpu {
void attention(const AttentionArgs& args, const AttentionPlan& plan);
}
namespace cuda {
void attention(const AttentionArgs& args, const AttentionPlan& plan);
}

}  // namespace twinllm::kernels
