// Included by the one file of each instruction set.
#pragma once

#include <type_traits>

#include "kernels/cpu/attention_loops.h"
#include "kernels/cpu/linear_loops.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/row_loops.h"

namespace twinllm::kernels::cpu {

template <InstructionSet kSet, DataType kType>
const Routines& routines_for() {
  namespace simd = TWINLLM_SIMD;
  static_assert(kBlockRowStep % simd::kTileRows == 0);
  using Narrow = std::conditional_t<kType == DataType::kHalf, simd::Half, simd::Bf16>;
  using T = std::conditional_t<kType == DataType::kFloat, float, Narrow>;
  static constexpr Routines kRoutines{
      .inverse_rms = simd::inverse_rms<T>,
      .transform_row = simd::transform_row<T>,
      .gated_silu = simd::gated_silu_row<T>,
      .sum_copies = simd::sum_copies<T>,
      .weighted_sum = simd::weighted_sum<T>,
      .to_floats = simd::to_floats<T>,
      .packed_bytes = simd::packed_bytes<T>,
      .pack_row = simd::pack_row<T>,
      .linear = simd::linear_columns<T>,
      .attention_scratch_bytes = simd::BlockAttention<T>::scratch_bytes,
      .attend = simd::BlockAttention<T>::attend,
      .attention_state_bytes = simd::SoftmaxState::bytes,
      .attend_segment = simd::BlockAttention<T>::attend_segment,
      .merge_segments = simd::BlockAttention<T>::merge_segments,
  };
  return kRoutines;
}

}  // namespace twinllm::kernels::cpu
