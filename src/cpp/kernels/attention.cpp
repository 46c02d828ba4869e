#include "kernels/attention.h"

#include <cmath>

#include "base/error.h"
#include "kernels/checks.h"

namespace twinllm::kernels {

void attention(const AttentionArgs& args, const AttentionPlan& plan) {
  constexpr const char* kName = "attention";
  const RopeArgs& rope = args.rope;
  check_rope(kName, rope, plan);
  const int64_t width = int64_t{plan.shape.num_heads} * plan.shape.head_size;
  TensorChecker(kName, plan.device)
      .output("out", args.out, rope.qkv.dtype, {plan.bucket.num_tokens, width});
  require_separate(kName, {"out", args.out},
                   {{"qkv", rope.qkv},
                    {"kv_cache", rope.kv_cache},
                    {"cos_sin", rope.cos_sin},
                    {"q_norm", rope.q_norm},
                    {"k_norm", rope.k_norm}});
  require(std::isfinite(args.scale) && args.scale > 0, kName,
          ": scale must be finite and above 0, got ", args.scale);
  require(args.window >= 0, kName, ": window must be 0 (no limit) or more, got ", args.window);
  if (plan.bucket.num_tokens > 0) {
    plan.device.is_cuda() ? cuda::attention(args, plan) : cpu::attention(args, plan);
  }
}

}  // namespace twinllm::kernels
