#include "kernels/cpu/routine_table.h"

namespace twinllm::kernels::cpu {

template const Routines& routines_for<InstructionSet::kAvx512Bf16, DataType::kBf16>();

}  // namespace twinllm::kernels::cpu
