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

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ __forceinline__ void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// How a box is copied: under which cache policy, and to which blocks of the cluster, by a bit for
/// each rank. 0 is this block alone. Every receiver counts the bytes at its own barrier.
struct Delivery {
  uint64_t policy;
  uint16_t receivers;
};

#define TWINLLM_COPY_BOX(rank, coordinates, row)                                               \
  asm volatile(                                                                                \
      "{.reg .pred p; setp.eq.u16 p, %4, 0;"                                                   \
      "@p cp.async.bulk.tensor." rank                                                          \
      ".shared::cluster.global.mbarrier::complete_tx::bytes"                                   \
      ".L2::cache_hint [%0], [%1, " coordinates                                                \
      "], [%2], %3;"                                                                           \
      "@!p cp.async.bulk.tensor." rank                                                         \
      ".shared::cluster.global.mbarrier::complete_tx::bytes"                                   \
      ".multicast::cluster.L2::cache_hint [%0], [%1, " coordinates                             \
      "], [%2], %4, %3;}" ::"r"(shared_address(target)),                                       \
      "l"(&map), "r"(shared_address(&barrier)), "l"(delivery.policy), "h"(delivery.receivers), \
      "r"(column), "r"(row), "r"(0)                                                            \
      : "memory")

__device__ __forceinline__ void copy_box(const void* target, const CUtensorMap& map, int row,
                                         int column, Barrier& barrier, Delivery delivery) {
  TWINLLM_COPY_BOX("2d", "{%5, %6}", row);
}

/// `row` counts in one half.
__device__ __forceinline__ void copy_interleaved_box(const void* target, const CUtensorMap& map,
                                                     unsigned row, int column, Barrier& barrier,
                                                     Delivery delivery) {
  TWINLLM_COPY_BOX("4d", "{%5, %7, %7, %6}", row / 8);
}

#undef TWINLLM_COPY_BOX

#endif

}  // namespace twinllm::kernels::cuda
