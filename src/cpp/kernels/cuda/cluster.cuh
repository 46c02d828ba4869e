#pragma once

// Thread blocks that can write to each other's shared memory, from sm_90 on.

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/values.cuh"

namespace twinllm::kernels::cuda {

#if __CUDA_ARCH__ >= 900

/// True in one lane, always the same; the whole warp takes part. Unlike a test of the lane's
/// number, it tells the compiler that what follows runs in one thread.
__device__ __forceinline__ bool is_elected() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// Makes barriers that this thread has just set up known to the cluster and the copy engine.
__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// The copy engine and the matrix instructions reach shared memory by a path of their own, which no
/// barrier orders with ordinary loads and stores. This does, for those that come before it.
__device__ __forceinline__ void order_async_accesses() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Arrives, and keeps the phase open until `bytes` more have been copied or sent.
__device__ __forceinline__ void arrive_expecting(Barrier& barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
               "r"(bytes)
               : "memory");
}

/// Says that this thread is ready to receive. Every thread of the cluster calls this, and then
/// `wait_for_cluster`. It orders no memory, which would take a microsecond.
__device__ __forceinline__ void arrive_at_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ __forceinline__ void wait_for_cluster() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

/// The same place in the shared memory of block `rank`.
__device__ __forceinline__ uint32_t address_in_block(const void* shared, int rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(shared)), "r"(rank));
  return address;
}

/// `barrier` comes from `address_in_block`, or is a shared address of this block.
__device__ __forceinline__ void arrive_in_block(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// Writes to `target` in block `rank`, and counts the bytes at `barrier` there. That block must not
/// end before they have come.
__device__ __forceinline__ void send(const float* values, float4* target, Barrier& barrier,
                                     int rank, bool wanted = true) {
  asm volatile(
      "{.reg .pred p; setp.ne.s32 p, %6, 0;"
      "@p st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [%0], {%1, %2, %3, %4}, [%5];}" ::"r"(address_in_block(target, rank)),
      "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]),
      "r"(address_in_block(&barrier, rank)), "r"(int{wanted})
      : "memory");
}

__device__ __forceinline__ void send(float value, float* target, Barrier& barrier, int rank) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
          address_in_block(target, rank)),
      "f"(value), "r"(address_in_block(&barrier, rank))
      : "memory");
}

#endif

}  // namespace twinllm::kernels::cuda
