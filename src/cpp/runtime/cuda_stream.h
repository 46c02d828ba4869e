#pragma once

#include <cstddef>
#include <memory>

#include "base/device.h"
#include "runtime/cuda_event.h"
#include "runtime/gpu.h"

namespace twinllm::runtime {

/// A queue of work on a device. On a CPU the work is done at once, so the same code drives both.
/// Copies refer to the same stream.
class CudaStream {
 public:
  /// Creates a stream, which does not wait for the default stream.
  explicit CudaStream(Device device);
  /// Refers to a stream that someone else keeps alive.
  CudaStream(Device device, StreamHandle handle) : device_(device), handle_(handle) {}

  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] StreamHandle handle() const { return handle_; }
  /// Whether queued work goes into a graph and is not run.
  [[nodiscard]] bool is_capturing() const;

  void synchronize() const;
  void record(CudaEvent& event) const;
  /// Holds back later work until the event's last record is reached.
  void wait(const CudaEvent& event) const;

  /// Either side may be on the host or on the device.
  void copy(void* to, const void* from, size_t bytes) const;
  void set_zero(void* data, size_t bytes) const;
  void upload_graph(gpu::GraphHandle graph) const;
  void launch_graph(gpu::GraphHandle graph) const;

 private:
  Device device_;
  StreamHandle handle_ = nullptr;
  std::shared_ptr<void> loan_;
};

}  // namespace twinllm::runtime
