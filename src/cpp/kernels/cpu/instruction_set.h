#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace twinllm::kernels::cpu {

/// Each includes the ones before it. The baseline is whatever the compiler targets by default.
enum class InstructionSet : uint8_t { kBaseline, kAvx2, kAvx512, kAvx512Bf16 };

/// The set that kernels use: the widest that this CPU has, unless another was chosen.
InstructionSet instruction_set();
/// The names of the sets that this CPU has, narrowest first.
std::vector<std::string> instruction_set_names();
/// Makes kernels use the named set from their next call on.
void use_instruction_set(const std::string& name);
/// Whether this CPU has a bfloat16 matrix unit, which torch uses and these kernels do not.
bool has_matrix_unit();

/// Returns `pick.operator()<set>()` for the set in use, or for `kWidest` if that is narrower.
template <InstructionSet kWidest = InstructionSet::kAvx512Bf16, typename Pick>
decltype(auto) with_instruction_set(const Pick& pick) {
#ifdef __x86_64__
  if constexpr (kWidest != InstructionSet::kBaseline) {
    if (instruction_set() >= kWidest) {
      return pick.template operator()<kWidest>();
    }
    return with_instruction_set<static_cast<InstructionSet>(static_cast<int>(kWidest) - 1)>(pick);
  }
#endif
  return pick.template operator()<InstructionSet::kBaseline>();
}

}  // namespace twinllm::kernels::cpu
