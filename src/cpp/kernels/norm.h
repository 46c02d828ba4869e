#pragma once

#include <optional>

#include "base/tensor_view.h"

namespace twinllm::kernels {

/// `out[i] = x[r] / sqrt(mean(x[r]^2) + eps) * weight`, where `r` is `rows[i]`, or `i` without
/// `rows`. A row index outside `x` gives zeros. Without `rows`, `out` may be `x`.
struct RmsNormArgs {
  TensorView out;                    // [n, hidden]
  TensorView x;                      // [tokens, hidden]
  std::optional<TensorView> weight;  // [hidden]
  float eps = 0;
  std::optional<TensorView> rows;  // int32 [n]
};

void rms_norm(const RmsNormArgs& args);

namespace cpu {
void rms_norm(const RmsNormArgs& args);
}
namespace cuda {
void rms_norm(const RmsNormArgs& args);
}

}  // namespace twinllm::kernels
