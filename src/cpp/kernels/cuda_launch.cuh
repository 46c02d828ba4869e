#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <array>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "base/tensor_view.h"
#include "runtime/cuda_device.cuh"

namespace twinllm::kernels::cuda {

using runtime::check_cuda;
using runtime::DeviceGuard;
using runtime::gpu_facts;

/// Lets the next kernel on the stream start; it then blocks in `wait_for_previous_kernel`.
__device__ __forceinline__ void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Every kernel given to `launch` calls this before it reads what an earlier kernel may write, or
/// writes anything. At least one of its blocks must, or the chain of waits breaks.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  /// Blocks that form a cluster.
  dim3 cluster;
  /// Whether the kernel may start before the previous one has ended.
  bool early = true;
};

/// Lets `kernel` take any amount of dynamic shared memory on the current device, which is `device`.
void allow_all_shared_memory(const void* kernel, Device device);

/// How many clusters of `kernel` the device runs at one time; at least 1.
int resident_clusters(const void* kernel, const LaunchShape& shape, Device device);

/// Queues `kernel` on the device and stream of `where`.
template <typename... Params>
void launch(void (*kernel)(Params...), const LaunchShape& shape, const TensorView& where,
            const std::type_identity_t<Params>&... params) {
  const DeviceGuard guard(where.device);
  if (shape.shared_bytes > 0) {
    allow_all_shared_memory(reinterpret_cast<const void*>(kernel), where.device);
  }
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  // Code compiled for an older architecture has no wait in it, whatever card it runs on.
  if (shape.early && gpu_facts(where.device).code_arch >= 90) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster.x * shape.cluster.y * shape.cluster.z > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {shape.cluster.x, shape.cluster.y, shape.cluster.z};
  }
  const cudaLaunchConfig_t config{shape.grid,         shape.block,
                                  shape.shared_bytes, static_cast<cudaStream_t>(where.stream),
                                  attributes.data(),  count};
  check_cuda(cudaLaunchKernelEx(&config, kernel, params...), "launching a kernel");
}

/// Calls `function.operator()<T>()` with the CUDA type of a 16-bit floating type.
template <typename Function>
void dispatch_16_bit(DataType dtype, Function&& function) {
  if (dtype == DataType::kBf16) {
    function.template operator()<__nv_bfloat16>();
  } else {
    function.template operator()<__half>();
  }
}

template <typename Function>
void dispatch_floating(DataType dtype, Function&& function) {
  if (dtype == DataType::kFloat) {
    function.template operator()<float>();
  } else {
    dispatch_16_bit(dtype, function);
  }
}

/// Calls `function.operator()<V>()` with the one of `kValues` that equals `value`, if any.
template <int... kValues, typename Function>
bool dispatch_value(int value, Function&& function) {
  return ((value == kValues && (function.template operator()<kValues>(), true)) || ...);
}

/// As `dispatch_value`, with the values in an array.
template <auto kValues, typename Function>
bool dispatch_listed(int value, Function&& function) {
  return [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
    return dispatch_value<kValues[kIndices]...>(value, function);
  }(std::make_index_sequence<kValues.size()>{});
}

/// Whether every row of `tensor` starts on a 16-byte boundary and is a whole number of 16 bytes.
inline bool has_aligned_rows(const TensorView& tensor) {
  const int64_t size = size_of(tensor.dtype);
  return reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0 &&
         tensor.shape[tensor.ndim - 1] * size % 16 == 0 &&
         (tensor.ndim == 1 || tensor.strides[0] * size % 16 == 0);
}

}  // namespace twinllm::kernels::cuda
