#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "bindings_common/machinery/object.h"

namespace twinllm::bindings {

/// Lets other Python threads run until the end of the scope. Touch no Python object meanwhile.
class GilRelease {
 public:
  GilRelease() : state_(PyEval_SaveThread()) {}
  ~GilRelease();
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

 private:
  PyThreadState* state_;
};

/// Calls `wait_for(slice)` without the GIL, at least once, until it returns true or `timeout` has
/// passed, and returns its last answer. Between slices, signal handlers run and Ctrl-C throws.
bool wait_interruptibly(std::optional<std::chrono::nanoseconds> timeout,
                        const std::function<bool(std::chrono::nanoseconds)>& wait_for);

/// An exiting interpreter ends a daemon thread that asks for the GIL by unwinding its stack, which
/// aborts the process at the first `noexcept` frame. Such a thread sleeps here until the exit.
[[noreturn]] void park_thread();

}  // namespace twinllm::bindings
