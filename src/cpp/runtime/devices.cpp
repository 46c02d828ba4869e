#include "runtime/devices.h"

#include <charconv>

#include "base/error.h"
#include "runtime/gpu.h"

namespace twinllm::runtime {

Device default_device() {
  return gpu::device_count() > 0 ? gpu::current_device() : Device{};
}

Device parse_device(std::string_view name) {
  if (name == "cpu") {
    return {};
  }
  if (name == "cuda") {
    require_device(Device{0});
    return gpu::current_device();
  }
  constexpr std::string_view kPrefix = "cuda:";
  const std::string_view digits = name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : "";
  Device device;
  const auto parsed =
      std::from_chars(digits.data(), digits.data() + digits.size(), device.cuda_index);
  const bool is_number = parsed.ptr == digits.data() + digits.size();
  require(is_number && device.is_cuda(), "a device is 'cpu', 'cuda' or 'cuda:N', got '", name, "'");
  return device;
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
