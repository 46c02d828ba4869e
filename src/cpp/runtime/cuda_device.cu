#include <array>
#include <mutex>

#include "base/error.h"
#include "runtime/cuda_device.cuh"

namespace twinllm::runtime {
namespace {

constexpr int kMaxDevices = 64;

constexpr int kWgmmaMark = 64;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kProbeThreads = kWgmmaMark;
#else
constexpr int kProbeThreads = kWgmmaMark / 2;
#endif

// Never launched: its attributes tell which of the compiled architectures the driver picked. The
// version is the same for sm_90 and sm_90a, so the thread limit tells those two apart.
__global__ void __launch_bounds__(kProbeThreads) probe_kernel() {}

GpuFacts read_facts(Device device) {
  const DeviceGuard guard(device);
  const auto attribute = [&](cudaDeviceAttr name) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, name, device.cuda_index), "querying the GPU");
    return value;
  };
  cudaFuncAttributes probe{};
  check_cuda(cudaFuncGetAttributes(&probe, probe_kernel), "loading kernels for this GPU");
  return {.num_multiprocessors = attribute(cudaDevAttrMultiProcessorCount),
          .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
          .code_arch = probe.ptxVersion,
          .has_wgmma = probe.maxThreadsPerBlock == kWgmmaMark};
}

}  // namespace

void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) {
    return;
  }
  cudaGetLastError();  // Clears the error, so that it is not reported again by a later call.
  if (status == cudaErrorMemoryAllocation) {
    fail<OutOfMemory>("CUDA ran out of memory while ", action);
  }
  fail<std::runtime_error>("CUDA failed while ", action, ": ", cudaGetErrorString(status));
}

DeviceGuard::DeviceGuard(Device device) {
  int current = 0;
  check_cuda(cudaGetDevice(&current), "finding the current GPU");
  if (current != device.cuda_index) {
    check_cuda(cudaSetDevice(device.cuda_index), "selecting a GPU");
    previous_ = current;
  }
}

DeviceGuard::~DeviceGuard() {
  if (previous_ >= 0) {
    cudaSetDevice(previous_);
  }
}

const GpuFacts& gpu_facts(Device device) {
  static std::array<GpuFacts, kMaxDevices> facts;
  static std::array<std::once_flag, kMaxDevices> known;
  const int index = device.cuda_index;
  require(index >= 0 && index < kMaxDevices, device, " is not a GPU");
  std::call_once(known[index], [&] { facts[index] = read_facts(device); });
  return facts[index];
}

}  // namespace twinllm::runtime
