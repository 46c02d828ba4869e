#pragma once

// Hopper's copy engine, which moves a box of a matrix into a swizzled tile by itself.

#include <cuda.h>

#include "base/tensor_view.h"
#include "kernels/cuda/async_copy.cuh"

namespace twinllm::kernels::cuda {

/// Describes boxes of `box_rows` rows by 128 bytes in a 16-bit matrix with aligned rows. What lies
/// outside the matrix reads as zeros.
CUtensorMap make_tensor_map(const TensorView& matrix, int box_rows);
/// As `make_tensor_map`, with boxes that take eight rows from each half of the matrix in turn. The
/// halves have a multiple of eight rows.
CUtensorMap make_interleaved_map(const TensorView& matrix, int box_rows);

#if __CUDA_ARCH__ >= 900

__device__ __forceinline__ void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void copy_box(const void* target, const CUtensorMap& map, int row,
                                         int column, Barrier& barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(target)),
      "l"(&map), "r"(column), "r"(row), "r"(shared_address(&barrier)), "l"(policy)
      : "memory");
}

/// `row` counts in one half.
__device__ __forceinline__ void copy_interleaved_box(const void* target, const CUtensorMap& map,
                                                     int row, int column, Barrier& barrier,
                                                     uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %3, %4}], [%5], %6;" ::"r"(shared_address(target)),
      "l"(&map), "r"(column), "r"(0), "r"(row / 8), "r"(shared_address(&barrier)), "l"(policy)
      : "memory");
}

#endif

}  // namespace twinllm::kernels::cuda
