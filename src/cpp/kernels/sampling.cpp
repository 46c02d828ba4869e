#include "kernels/sampling.h"

#include "base/error.h"

namespace twinllm::kernels {

void sample(const TensorView& logits, const SamplingPlan& plan) {
  const auto lease = plan.lease.lock();
  require_state(lease != nullptr,
                "sample: the plan belongs to a step that has ended; use the current step's plan");
  const TensorChecker check("sample", plan.device);
  check.floating("logits", logits);
  check.input("logits", logits, logits.dtype, {plan.num_rows, plan.vocab_size});
  if (plan.num_rows == 0) {
    return;
  }
  if (plan.device.is_cuda()) {
    cuda::sample(logits, plan);
  } else {
    cpu::sample(logits, plan);
  }
}

}  // namespace twinllm::kernels
