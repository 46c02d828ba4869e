#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <tuple>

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

int resident_clusters(const void* kernel, const LaunchShape& shape, Device device) {
  const auto [x, y, z] = shape.cluster;
  thread_local std::map<std::tuple<const void*, int, unsigned, size_t, unsigned>, int> known;
  int& count = known[{kernel, device.cuda_index, shape.block.x, shape.shared_bytes, x * y * z}];
  if (count == 0) {
    const DeviceGuard guard(device);
    allow_all_shared_memory(kernel, device);
    cudaLaunchAttribute attribute{.id = cudaLaunchAttributeClusterDimension};
    attribute.val.clusterDim = {x, y, z};
    const cudaLaunchConfig_t config{shape.grid, shape.block, shape.shared_bytes,
                                    nullptr,    &attribute,  1};
    check_cuda(cudaOccupancyMaxActiveClusters(&count, kernel, &config), "sizing a launch");
    count = std::max(count, 1);
  }
  return count;
}

}  // namespace twinllm::kernels::cuda
