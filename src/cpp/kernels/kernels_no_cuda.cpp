// Stands in for the GPU kernels in a build without CUDA.
#include <stdexcept>

#include "base/error.h"
#include "kernels/activation.h"
#include "kernels/attention.h"
#include "kernels/embedding.h"
#include "kernels/experts.h"
#include "kernels/linear.h"
#include "kernels/norm.h"
#include "kernels/rope.h"

namespace twinllm::kernels::cuda {
namespace {

[[noreturn]] void refuse(const char* operation) {
  fail<std::runtime_error>(operation,
                           ": the tensors are on a GPU but twinllm was built without CUDA; "
                           "reinstall it with nvcc on the PATH");
}

}  // namespace

void embedding(const EmbeddingArgs& /*args*/) {
  refuse("embedding");
}

void rms_norm(const RmsNormArgs& /*args*/) {
  refuse("rms_norm");
}

void gated_silu(const GatedSiluArgs& /*args*/) {
  refuse("gated_silu");
}

void linear(const LinearArgs& /*args*/) {
  refuse("linear");
}

bool linear_is_faster(const LinearShape& /*shape*/) {
  refuse("linear_is_faster");
}

void experts(const ExpertsArgs& /*args*/) {
  refuse("experts");
}

std::vector<LinearTiling> linear_tilings(const LinearShape& /*shape*/) {
  refuse("linear_tilings");
}

void rope_kv_write(const RopeArgs& /*args*/, const AttentionPlan& /*plan*/, bool /*prefetch*/) {
  refuse("rope_kv_write");
}

void attention(const AttentionArgs& /*args*/, const AttentionPlan& /*plan*/) {
  refuse("attention");
}

}  // namespace twinllm::kernels::cuda
