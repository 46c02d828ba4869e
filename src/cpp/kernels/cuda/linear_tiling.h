#pragma once

#include "kernels/linear.h"

namespace twinllm::kernels::cuda {

/// The tiling that is expected to be fastest for 16-bit tensors with aligned rows.
LinearTiling choose_tiling(const LinearArgs& args);

}  // namespace twinllm::kernels::cuda
