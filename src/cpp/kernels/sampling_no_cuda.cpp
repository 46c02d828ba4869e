#include "base/error.h"
#include "kernels/sampling.h"
#include "runtime/gpu.h"

namespace twinllm::kernels::cuda {

void sample(const TensorView& /*logits*/, const SamplingPlan& /*plan*/) {
  fail<std::runtime_error>("sample: ", runtime::gpu::unavailable_reason());
}

}  // namespace twinllm::kernels::cuda
