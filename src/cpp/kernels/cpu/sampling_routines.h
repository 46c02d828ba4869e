#pragma once

#include <cstdint>

#include "base/data_type.h"
#include "kernels/cpu/instruction_set.h"

namespace twinllm::kernels::cpu {

/// The sampler's inner loops. A segment is `kSegmentTokens` floats.
struct SamplingRoutines {
  /// `make_finite` of each logit, as float32.
  void (*load_logits)(float* out, const void* logits, DataType type, int64_t count);
  float (*segment_max)(const float* segment);
  /// The sum of `2^((logit - top) * scale)` over the logits above `floor`.
  float (*segment_mass)(const float* segment, float top, float scale, float floor);
};

template <InstructionSet kSet>
const SamplingRoutines& sampling_routines_for();

}  // namespace twinllm::kernels::cpu
