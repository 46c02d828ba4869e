#include "userbuffers/region.h"

#include "base/rounding.h"
#include "runtime/gpu.h"

namespace twinllm::userbuffers {
namespace {

/// CUDA shares whole pages of this size, so a smaller allocation would expose its neighbours.
constexpr int64_t kGpuPageBytes = int64_t{2} << 20;

size_t host_bytes(Device device, int64_t bytes) {
  return device.is_cuda() ? 1 : bytes;
}

}  // namespace

Region::Region(Device device, int64_t bytes)
    : host_memory_(host_bytes(device, bytes)), handle_{host_memory_.address(), {}} {
  if (device.is_cuda()) {
    gpu_memory_.reset(runtime::gpu::allocate(device, round_up(bytes, kGpuPageBytes)),
                      [device](void* data) { runtime::gpu::free(device, data); });
    handle_.gpu_memory = cuda::export_memory(device, gpu_memory_.get());
  }
}

Region::Region(Device device, int64_t bytes, const RegionHandle& handle)
    : host_memory_(handle.address, host_bytes(device, bytes)), handle_(handle) {
  if (device.is_cuda()) {
    gpu_memory_.reset(cuda::open_memory(device, handle.gpu_memory),
                      [device](void* data) { cuda::close_memory(device, data); });
  }
}

}  // namespace twinllm::userbuffers
