#include "kernels/cpu/routine_table.h"

namespace twinllm::kernels::cpu {

template const Routines& routines_for<InstructionSet::kAvx512, DataType::kFloat>();
template const Routines& routines_for<InstructionSet::kAvx512, DataType::kHalf>();
template const Routines& routines_for<InstructionSet::kAvx512, DataType::kBf16>();

}  // namespace twinllm::kernels::cpu
