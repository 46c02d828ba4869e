#include "kernels/cpu/sampling_loops.h"

namespace twinllm::kernels::cpu {

template const SamplingRoutines& sampling_routines_for<InstructionSet::kAvx2>();

}  // namespace twinllm::kernels::cpu
