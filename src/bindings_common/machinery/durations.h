#pragma once

#include <chrono>

#include "bindings_common/machinery/convert.h"

namespace twinllm::bindings {

/// Stands for `timedelta.max` and infinity. Adding it to the present time does not overflow.
inline constexpr std::chrono::hours kForever{24 * 365 * 100};

bool is_duration(PyObject* source);
/// From a `timedelta` or seconds. Anything longer than `kForever` becomes `kForever`.
std::chrono::microseconds load_duration(PyObject* source, Call& call);
Object dump_duration(std::chrono::duration<double, std::micro> duration);

template <typename Rep, typename Period>
struct Convert<std::chrono::duration<Rep, Period>> {
  using Duration = std::chrono::duration<Rep, Period>;

  static std::string name(Flow flow) {
    return flow == Flow::kArgument ? "datetime.timedelta | float" : "datetime.timedelta";
  }
  static bool accepts(PyObject* source) { return is_duration(source); }
  // Rounds up, so that a short wait does not become none.
  static Duration load(PyObject* source, Call& call) {
    return std::chrono::ceil<Duration>(load_duration(source, call));
  }
  static Object dump(Duration value) { return dump_duration(value); }
};

/// The time since the clock's epoch, which on Linux is that of `time.monotonic()`.
template <typename Duration>
struct Convert<std::chrono::time_point<std::chrono::steady_clock, Duration>> : Convert<Duration> {
  using TimePoint = std::chrono::time_point<std::chrono::steady_clock, Duration>;

  static TimePoint load(PyObject* source, Call& call) {
    return TimePoint(Convert<Duration>::load(source, call));
  }
  static Object dump(TimePoint value) { return dump_duration(value.time_since_epoch()); }
};

}  // namespace twinllm::bindings
