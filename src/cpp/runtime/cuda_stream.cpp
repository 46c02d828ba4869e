#include "runtime/cuda_stream.h"

#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "runtime/devices.h"

namespace twinllm::runtime {
namespace {

/// Streams are lent again and never destroyed, since tensors and torch keep their bare handles.
class StreamPool {
 public:
  static StreamPool& instance() {
    static auto* const pool = new StreamPool();  // Outlives every stream, at exit too.
    return *pool;
  }

  std::shared_ptr<void> lend(Device device) {
    return {take(device), [this, device](StreamHandle stream) {
              const std::scoped_lock lock(mutex_);
              idle_[device.cuda_index].push_back(stream);
            }};
  }

 private:
  StreamHandle take(Device device) {
    const std::scoped_lock lock(mutex_);
    std::vector<StreamHandle>& idle = idle_[device.cuda_index];
    if (idle.empty()) {
      return gpu::create_stream(device);
    }
    StreamHandle stream = idle.back();
    idle.pop_back();
    return stream;
  }

  std::mutex mutex_;
  std::map<int, std::vector<StreamHandle>> idle_;
};

}  // namespace

CudaStream::CudaStream(Device device) : device_(device) {
  require_device(device);
  if (device.is_cuda()) {
    loan_ = StreamPool::instance().lend(device);
    handle_ = loan_.get();
  }
}

bool CudaStream::is_capturing() const {
  return device_.is_cuda() && gpu::is_capturing(device_, handle_);
}

void CudaStream::synchronize() const {
  if (device_.is_cuda()) {
    gpu::synchronize_stream(device_, handle_);
  }
}

void CudaStream::record(CudaEvent& event) const {
  require(event.device_ == device_, "a stream on ", device_, " cannot record an event on ",
          event.device_);
  if (device_.is_cuda()) {
    gpu::record_event(device_, handle_, event.handle_);
  }
  if (event.timing_) {
    event.recorded_at_ = CudaEvent::Clock::now();
  }
}

void CudaStream::wait(const CudaEvent& event) const {
  if (device_.is_cuda() && event.device_.is_cuda()) {
    gpu::wait_for_event(device_, handle_, event.handle_);
  } else {
    event.synchronize();
  }
}

void CudaStream::copy(void* to, const void* from, size_t bytes) const {
  if (device_.is_cuda()) {
    gpu::copy(device_, handle_, to, from, bytes);
  } else if (bytes > 0) {
    std::memmove(to, from, bytes);
  }
}

void CudaStream::set_zero(void* data, size_t bytes) const {
  if (device_.is_cuda()) {
    gpu::set_zero(device_, handle_, data, bytes);
  } else if (bytes > 0) {
    std::memset(data, 0, bytes);
  }
}

void CudaStream::upload_graph(gpu::GraphHandle graph) const {
  require_state(device_.is_cuda(), "graphs need a GPU");
  gpu::upload_graph(device_, handle_, graph);
}

void CudaStream::launch_graph(gpu::GraphHandle graph) const {
  gpu::launch_graph(device_, handle_, graph);
}

}  // namespace twinllm::runtime
