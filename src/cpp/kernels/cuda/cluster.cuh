#pragma once

// Thread blocks that can read each other's shared memory. Before sm_90 a cluster is one block.

#include <cuda_runtime.h>

namespace twinllm::kernels::cuda {

/// A barrier for all threads of a cluster of `size` blocks, which orders their shared memory.
__device__ __forceinline__ void sync_cluster(int size) {
#if __CUDA_ARCH__ >= 900
  if (size > 1) {
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
    return;
  }
#endif
  __syncthreads();
}

/// Keeps this block's shared memory alive until every block of the cluster has stopped reading.
__device__ __forceinline__ void leave_cluster(int size) {
#if __CUDA_ARCH__ >= 900
  if (size > 1) {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }
#endif
}

/// The same place in the shared memory of block `rank`, in a cluster of `size` blocks.
template <typename T>
__device__ __forceinline__ const T* in_block(const T* shared, int rank, int size) {
#if __CUDA_ARCH__ >= 900
  if (size > 1) {
    return static_cast<const T*>(__cluster_map_shared_rank(shared, rank));
  }
#endif
  return shared;
}

}  // namespace twinllm::kernels::cuda
