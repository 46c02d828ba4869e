#pragma once

#include <cuda_runtime.h>

#include "base/device.h"

namespace twinllm::runtime {

/// Throws, naming `action`, unless `status` is success.
void check_cuda(cudaError_t status, const char* action);

/// Makes a device current on this thread until the end of the scope.
class DeviceGuard {
 public:
  explicit DeviceGuard(Device device);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int previous_ = -1;  // -1 when the device was current already.
};

/// Lets this thread allocate and free while a graph is being captured, which would otherwise
/// spoil the capture. Python's collector frees objects at any moment.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Releasing fails only once the context is gone: at exit, after a fork or after a fault. The
/// resource went with it.
template <typename Release>
void release_quietly(Device device, Release release) noexcept {
  int previous = 0;
  if (cudaGetDevice(&previous) == cudaSuccess && cudaSetDevice(device.cuda_index) == cudaSuccess) {
    const RelaxedCapture relaxed;
    release();
    if (previous != device.cuda_index) {
      cudaSetDevice(previous);
    }
  }
  cudaGetLastError();
}

struct GpuFacts {
  int num_multiprocessors = 0;
  /// The most shared memory that one block can be given.
  int shared_bytes = 0;
  /// The architecture that the code running on this card was compiled for, such as 80 or 90.
  int code_arch = 0;
  /// Whether that code is sm_90a's, the only one with warpgroup matrix instructions.
  bool has_wgmma = false;
};

const GpuFacts& gpu_facts(Device device);

}  // namespace twinllm::runtime
