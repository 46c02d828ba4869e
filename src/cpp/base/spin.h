#pragma once

#include <chrono>

namespace twinllm {

/// Waits without sleeping, for what is due sooner than a sleeping thread could be woken.
/// It does not yield, which on a busy host would cost a whole time slice.
template <typename Condition>
void spin_until(std::chrono::steady_clock::time_point deadline, const Condition& condition) {
  while (!condition() && std::chrono::steady_clock::now() < deadline) {
  }
}

}  // namespace twinllm
