#pragma once

#include <atomic>
#include <chrono>

#include "base/device.h"
#include "runtime/gpu.h"

namespace twinllm::runtime {

/// A point in a stream's work. On a CPU, where work is done as it is queued, it is a time stamp.
class CudaEvent {
 public:
  explicit CudaEvent(Device device, bool enable_timing = false);
  ~CudaEvent();
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  [[nodiscard]] Device device() const { return device_; }
  /// Whether the work before the last record has ended; true if there was no record.
  [[nodiscard]] bool query() const;
  void synchronize() const;
  /// Milliseconds from this event to `end`. Both need timing, and must have been reached.
  [[nodiscard]] double elapsed_time(const CudaEvent& end) const;

 private:
  friend class CudaStream;
  using Clock = std::chrono::steady_clock;

  Device device_;
  bool timing_;
  gpu::EventHandle handle_ = nullptr;
  /// The clock's epoch until the first record. Only events with timing keep it.
  std::atomic<Clock::time_point> recorded_at_;
};

}  // namespace twinllm::runtime
