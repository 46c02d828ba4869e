#pragma once

#include <chrono>

namespace twinllm::kernels::cpu {

// Spans the gaps between the kernels of a step, and little more.
inline constexpr std::chrono::microseconds kSpinTime{200};

inline void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

/// Returns whether `condition` came true within `kSpinTime`. It never yields: on a busy machine
/// that would give away a whole time slice.
template <typename Condition>
bool spin_until(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) {
      return false;
    }
    relax();
  }
  return true;
}

}  // namespace twinllm::kernels::cpu
