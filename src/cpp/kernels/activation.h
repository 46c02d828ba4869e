#pragma once

#include "base/tensor_view.h"

namespace twinllm::kernels {

/// `out = silu(gate) * up`, where a row of `gate_up` is its gate followed by its up.
struct GatedSiluArgs {
  TensorView out;      // [tokens, n]
  TensorView gate_up;  // [tokens, 2 * n]
};

void gated_silu(const GatedSiluArgs& args);

namespace cpu {
void gated_silu(const GatedSiluArgs& args);
}
namespace cuda {
void gated_silu(const GatedSiluArgs& args);
}

}  // namespace twinllm::kernels
