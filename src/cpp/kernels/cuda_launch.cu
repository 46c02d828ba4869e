#include <mutex>
#include <set>

#include "kernels/cuda_launch.cuh"

namespace twinllm::kernels::cuda {

void allow_all_shared_memory(const void* kernel, Device device) {
  static std::mutex mutex;
  static std::set<std::pair<const void*, int>> allowed;
  const std::scoped_lock lock(mutex);
  if (allowed.contains({kernel, device.cuda_index})) {
    return;
  }
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  const int bytes = gpu_facts(device).shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
             "reserving shared memory");
  // Kernels overlap on a multiprocessor only while they agree on how much of it is cache.
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                  cudaSharedmemCarveoutMaxShared),
             "reserving shared memory");
  allowed.emplace(kernel, device.cuda_index);
}

}  // namespace twinllm::kernels::cuda
