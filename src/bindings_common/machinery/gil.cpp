#include "bindings_common/machinery/gil.h"

#include <unistd.h>

#include <algorithm>

namespace twinllm::bindings {

GilRelease::~GilRelease() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {  // A C function unwinds only when its thread is being ended.
    park_thread();
  }
}

bool wait_interruptibly(std::optional<std::chrono::nanoseconds> timeout,
                        const std::function<bool(std::chrono::nanoseconds)>& wait_for) {
  using std::chrono::nanoseconds;
  constexpr nanoseconds kSlice = std::chrono::milliseconds(50);
  const auto start = std::chrono::steady_clock::now();
  nanoseconds left = timeout.value_or(kSlice);
  while (true) {
    if (const GilRelease unlocked; wait_for(std::min(left, kSlice))) {
      return true;
    }
    check_status(PyErr_CheckSignals());
    if (timeout) {
      left = *timeout - (std::chrono::steady_clock::now() - start);
      if (left <= nanoseconds::zero()) {
        return false;
      }
    }
  }
}

void park_thread() {
  while (true) {
    pause();
  }
}

}  // namespace twinllm::bindings
