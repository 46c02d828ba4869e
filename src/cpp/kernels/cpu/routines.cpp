#include "kernels/cpu/routines.h"

namespace twinllm::kernels::cpu {
namespace {

template <DataType kType, InstructionSet kWidest>
const Routines& widest_routines() {
  return with_instruction_set<kWidest>(
      []<InstructionSet kSet>() -> const Routines& { return routines_for<kSet, kType>(); });
}

}  // namespace

const Routines& routines(DataType type) {
  switch (type) {
    case DataType::kBf16:
      return widest_routines<DataType::kBf16, InstructionSet::kAvx512Bf16>();
    case DataType::kHalf:
      return widest_routines<DataType::kHalf, InstructionSet::kAvx512>();
    default:
      return widest_routines<DataType::kFloat, InstructionSet::kAvx512>();
  }
}

}  // namespace twinllm::kernels::cpu
