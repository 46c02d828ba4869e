// Included by the sampler's one file for each instruction set.
#pragma once

#include <cfloat>
#include <numbers>

#include "base/sampling_plan.h"
#include "kernels/cpu/sampling_routines.h"
#include "kernels/cpu/simd.h"

namespace twinllm::kernels::cpu {
namespace TWINLLM_SIMD {

template <typename T>
void load_logits_as(float* out, const void* logits, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats value = load(static_cast<const T*>(logits) + i, count - i);
    // `max` gives its first argument for NaN.
    store(out + i, min(max(broadcast(-FLT_MAX), value), broadcast(FLT_MAX)), count - i);
  }
}

inline void load_logits(float* out, const void* logits, DataType type, int64_t count) {
  if (type == DataType::kBf16) {
    load_logits_as<Bf16>(out, logits, count);
  } else if (type == DataType::kHalf) {
    load_logits_as<Half>(out, logits, count);
  } else {
    load_logits_as<float>(out, logits, count);
  }
}

inline float segment_max(const float* segment) {
  Floats top = load(segment);
  for (int64_t i = kLanes; i < kSegmentTokens; i += kLanes) {
    top = max(top, load(segment + i));
  }
  return max_of(top);
}

inline float segment_mass(const float* segment, float top, float scale, float floor) {
  const float natural_scale = scale * std::numbers::ln2_v<float>;
  Floats mass{};
  for (int64_t i = 0; i < kSegmentTokens; i += kLanes) {
    const Floats logits = load(segment + i);
    mass += logits > floor ? exp((logits - top) * natural_scale) : Floats{};
  }
  return sum_of(mass);
}

}  // namespace TWINLLM_SIMD

template <InstructionSet kSet>
const SamplingRoutines& sampling_routines_for() {
  static constexpr SamplingRoutines kRoutines{
      .load_logits = TWINLLM_SIMD::load_logits,
      .segment_max = TWINLLM_SIMD::segment_max,
      .segment_mass = TWINLLM_SIMD::segment_mass,
  };
  return kRoutines;
}

}  // namespace twinllm::kernels::cpu
