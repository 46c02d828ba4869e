#include "runtime/devices.h"

#include "base/error.h"
#include "runtime/gpu.h"

namespace twinllm::runtime {

Device default_device() {
  return gpu::device_count() > 0 ? gpu::current_device() : Device{};
}

void require_device(Device device) {
  if (!device.is_cuda()) {
    return;
  }
  const int count = gpu::device_count();
  if (count == 0) {
    fail<std::runtime_error>("cannot use ", device, ": ", gpu::unavailable_reason());
  }
  require(device.cuda_index < count, "cannot use ", device, ": the last GPU is ",
          Device{count - 1});
}

int num_multiprocessors(Device device) {
  return device.is_cuda() ? gpu::num_multiprocessors(device) : 0;
}

}  // namespace twinllm::runtime
