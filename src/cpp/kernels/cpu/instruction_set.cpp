#include "kernels/cpu/instruction_set.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "base/error.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace twinllm::kernels::cpu {
namespace {

constexpr std::array kNames = {"baseline", "avx2", "avx512", "avx512_bf16"};

InstructionSet widest_supported() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return __builtin_cpu_supports("avx512bf16") ? InstructionSet::kAvx512Bf16
                                                : InstructionSet::kAvx512;
  }
  // Every CPU with these two also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return InstructionSet::kAvx2;
  }
#endif
  return InstructionSet::kBaseline;
}

bool detect_matrix_unit() {
#ifdef __x86_64__
  constexpr unsigned kAmxBf16 = 1U << 22U;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & kAmxBf16) != 0;
#elif defined(__aarch64__) && defined(HWCAP2_BF16)
  return (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#else
  return false;
#endif
}

std::atomic<InstructionSet>& chosen() {
  static std::atomic<InstructionSet> set{widest_supported()};
  return set;
}

}  // namespace

InstructionSet instruction_set() {
  return chosen().load(std::memory_order_relaxed);
}

std::vector<std::string> instruction_set_names() {
  return {kNames.begin(), kNames.begin() + static_cast<int>(widest_supported()) + 1};
}

void use_instruction_set(const std::string& name) {
  const std::vector<std::string> names = instruction_set_names();
  const auto found = std::ranges::find(names, name);
  require(found != names.end(), "this CPU has no instruction set '", name, "'; its widest is '",
          names.back(), "'");
  chosen() = static_cast<InstructionSet>(found - names.begin());
}

bool has_matrix_unit() {
  static const bool present = detect_matrix_unit();
  return present;
}

}  // namespace twinllm::kernels::cpu
