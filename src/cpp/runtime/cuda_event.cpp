#include "runtime/cuda_event.h"

#include "base/error.h"
#include "runtime/devices.h"

namespace twinllm::runtime {

CudaEvent::CudaEvent(Device device, bool enable_timing) : device_(device), timing_(enable_timing) {
  require_device(device);
  if (device.is_cuda()) {
    handle_ = gpu::create_event(device, enable_timing);
  }
}

CudaEvent::~CudaEvent() {
  if (device_.is_cuda()) {
    gpu::destroy_event(device_, handle_);
  }
}

bool CudaEvent::query() const {
  return !device_.is_cuda() || gpu::is_event_done(handle_);
}

void CudaEvent::synchronize() const {
  if (device_.is_cuda()) {
    gpu::synchronize_event(handle_);
  }
}

double CudaEvent::elapsed_time(const CudaEvent& end) const {
  require(device_ == end.device_, "the events are on ", device_, " and ", end.device_);
  require_state(timing_ && end.timing_, "both events need enable_timing=True");
  const Clock::time_point from = recorded_at_;
  const Clock::time_point to = end.recorded_at_;
  require_state(from != Clock::time_point() && to != Clock::time_point() && query() && end.query(),
                "record both events and synchronize them before asking for the time between them");
  if (device_.is_cuda()) {
    return gpu::elapsed_ms(handle_, end.handle_);
  }
  return std::chrono::duration<double, std::milli>(to - from).count();
}

}  // namespace twinllm::runtime
