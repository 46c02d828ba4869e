#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/device.h"
#include "userbuffers/all_reduce.h"
#include "userbuffers/shared_memory.h"

namespace twinllm::userbuffers {

/// All that another process needs to open a region. It travels as bytes, so it has no padding.
struct RegionHandle {
  SharedMemoryAddress address;
  cuda::IpcHandle gpu_memory;
};

/// One rank's memory, as this process addresses it. On a GPU the shared host memory is a stub, by
/// which the other ranks tell that the owner is on their host and alive.
class Region {
 public:
  /// New zeros.
  Region(Device device, int64_t bytes);
  /// Another rank's.
  Region(Device device, int64_t bytes, const RegionHandle& handle);

  [[nodiscard]] std::byte* data() const {
    return gpu_memory_ ? static_cast<std::byte*>(gpu_memory_.get()) : host_memory_.data();
  }
  [[nodiscard]] const RegionHandle& handle() const { return handle_; }
  /// Tells the other ranks that this one has left.
  void withdraw() { host_memory_.withdraw(); }

 private:
  SharedMemory host_memory_;
  std::shared_ptr<void> gpu_memory_;
  RegionHandle handle_;
};

}  // namespace twinllm::userbuffers
