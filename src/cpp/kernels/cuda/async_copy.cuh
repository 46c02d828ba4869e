#pragma once

// Copies into shared memory that run in the background, and the barriers that tell when they end.
// Shared memory is named by 32-bit addresses here, as the instructions want it.

#include <cstdint>

namespace twinllm::kernels::cuda {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// What a block must ask for beyond its needs, so that `swizzle_aligned` stays inside.
inline constexpr int kSwizzleAlignment = 1024;

/// The 128-byte swizzle repeats every 1,024 bytes, counted from address 0.
__device__ __forceinline__ char* swizzle_aligned(char* shared) {
  return shared + (-shared_address(shared) & (kSwizzleAlignment - 1));
}

/// A cache policy for data that is read once, so that it does not push activations out of L2.
__device__ __forceinline__ uint64_t read_once_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

__device__ __forceinline__ uint64_t normal_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

/// Starts copying 16 bytes. Unless `present`, it reads nothing and writes zeros.
__device__ __forceinline__ void copy_async(uint32_t target, const void* source, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(present ? 16 : 0)
               : "memory");
}

/// A shared address for copies with a cache policy; the whole warp takes part. The assembler of
/// CUDA 13.0 emits an illegal instruction for those when it can split a warp-wide part off the
/// target. A shuffle that moves nothing hides that part.
__device__ __forceinline__ uint32_t opaque_address(const void* pointer) {
  return __shfl_sync(0xffffffff, shared_address(pointer), threadIdx.x % 32);
}

/// `target` comes from `opaque_address`.
__device__ __forceinline__ void copy_async(uint32_t target, const void* source, bool present,
                                           uint64_t policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(target),
               "l"(source), "r"(present ? 16 : 0), "l"(policy)
               : "memory");
}

/// Spins, since a sleep may last twice as long as it was asked to.
__device__ __forceinline__ void pause(uint32_t cycles) {
  if (cycles > 0) {
    for (const uint32_t start = clock(); static_cast<uint32_t>(clock()) - start < cycles;) {
    }
  }
}

/// Closes a group of this thread's copies.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits until at most the `pending` latest groups are unfinished, which is up to `kMost`.
template <int kMost = 7>
__device__ __forceinline__ void wait_for_copies(int pending) {
  asm volatile("cp.async.wait_group %0;" ::"n"(kMost) : "memory");
  if constexpr (kMost > 0) {
    if (pending < kMost) {
      wait_for_copies<kMost - 1>(pending);
    }
  }
}

/// A barrier in shared memory whose phase ends after a fixed number of arrivals.
struct alignas(8) Barrier {
  uint64_t state;

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("{.reg .b64 t; mbarrier.arrive.shared.b64 t, [%0];}" ::"r"(shared_address(this))
                 : "memory");
  }

  /// One arrival for the warp, after all its lanes have got here.
  __device__ void arrive_as_warp() {
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      arrive();
    }
  }

  /// Arrives when the copies that this thread has started so far have ended.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(this))
                 : "memory");
  }

  /// Waits for the end of the phase with this parity. On a new barrier, parity 1 has ended.
  __device__ void wait(int parity) {
#if __CUDA_ARCH__ >= 900
#define TWINLLM_POLL "try_wait"
#else
#define TWINLLM_POLL "test_wait"
#endif
    uint32_t ended = 0;
    while (ended == 0) {
      asm volatile("{.reg .pred p; mbarrier." TWINLLM_POLL
                   ".parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                   : "=r"(ended)
                   : "r"(shared_address(this)), "r"(parity)
                   : "memory");
    }
#undef TWINLLM_POLL
  }
};

/// A place in a ring of buffers, and the parity of its barriers on this lap.
struct RingCursor {
  int stage = 0;
  int parity = 0;

  __device__ void advance(int stages) {
    if (++stage == stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

/// Waits at hardware barrier `id` until `threads` threads have arrived there.
__device__ __forceinline__ void sync_at(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

__device__ __forceinline__ void arrive_at(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

}  // namespace twinllm::kernels::cuda
