#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace twinllm {

/// Memory ran out. Python sees MemoryError.
struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename Error, typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

/// Refuses a bad argument. Python sees ValueError. The message is only built on failure.
template <typename... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) [[unlikely]] {
    fail<std::invalid_argument>(parts...);
  }
}

/// Refuses a call that is wrong for the object's state. Python sees RuntimeError.
template <typename... Parts>
void require_state(bool condition, const Parts&... parts) {
  if (!condition) [[unlikely]] {
    fail<std::runtime_error>(parts...);
  }
}

}  // namespace twinllm
