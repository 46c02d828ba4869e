#include "kernels/cpu/routine_table.h"

namespace twinllm::kernels::cpu {

template const Routines& routines_for<InstructionSet::kBaseline, DataType::kFloat>();
template const Routines& routines_for<InstructionSet::kBaseline, DataType::kHalf>();
template const Routines& routines_for<InstructionSet::kBaseline, DataType::kBf16>();

}  // namespace twinllm::kernels::cpu
