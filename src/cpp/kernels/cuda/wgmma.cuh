#pragma once

// Hopper's matrix instructions: four warps multiply 64 rows in the background. Each warp holds 16
// rows of the result, laid out as in mma.cuh. Only code for sm_90a may use them.

#include "kernels/cuda/mma.cuh"

namespace twinllm::kernels::cuda {

inline constexpr int kWarpgroupSize = 128;
inline constexpr int kWarpgroupRows = 64;

/// By way of a shuffle, so that the compiler knows that the whole warp agrees.
__device__ __forceinline__ int warpgroup_index() {
  return __shfl_sync(kAllLanes, threadIdx.x / kWarpgroupSize, 0);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// Names a swizzled tile in shared memory. Adding `bytes / 16` moves it. `slab_bytes` is the
/// distance to the next 128 bytes of the same row, which only a transposed operand needs.
__device__ __forceinline__ uint64_t tile_descriptor(uint32_t address, int slab_bytes = 16) {
  constexpr uint64_t kEightRowsApart = uint64_t{1024 / 16} << 32;
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  return (address & 0x3ffff) / 16 | (slab_bytes / 16) << 16 | kEightRowsApart | kSwizzle128;
}

/// Orders this thread's writes to registers before the products that follow.
__device__ __forceinline__ void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Keeps the compiler from moving any use of `d` across this point.
template <size_t kCount>
__device__ __forceinline__ void pin(std::array<float, kCount>& d) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    asm volatile("" : "+f"(d[i])::"memory");
  }
}

/// Waits until at most the `kPending` latest groups of products are unfinished.
template <int kPending>
__device__ __forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The instruction names every accumulator, and inline assembly takes nothing but literal text.
#define TWINLLM_REGISTERS_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define TWINLLM_REGISTERS_16 TWINLLM_REGISTERS_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define TWINLLM_REGISTERS_32 \
  TWINLLM_REGISTERS_16       \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TWINLLM_REGISTERS_48 \
  TWINLLM_REGISTERS_32       \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define TWINLLM_REGISTERS_64 \
  TWINLLM_REGISTERS_48       \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TWINLLM_REGISTERS_80 \
  TWINLLM_REGISTERS_64       \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define TWINLLM_REGISTERS_96 \
  TWINLLM_REGISTERS_80       \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define TWINLLM_REGISTERS_112 \
  TWINLLM_REGISTERS_96        \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define TWINLLM_REGISTERS_128                                                              \
  TWINLLM_REGISTERS_112                                                                    \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, " \
  "%126, %127"
#define TWINLLM_8_FROM(i)                                                                     \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), \
      "+f"(d[i + 6]), "+f"(d[i + 7])
#define TWINLLM_16_FROM(i) TWINLLM_8_FROM(i), TWINLLM_8_FROM(i + 8)
#define TWINLLM_32_FROM(i) TWINLLM_16_FROM(i), TWINLLM_16_FROM(i + 16)
#define TWINLLM_OPERANDS_8 TWINLLM_8_FROM(0)
#define TWINLLM_OPERANDS_16 TWINLLM_16_FROM(0)
#define TWINLLM_OPERANDS_32 TWINLLM_32_FROM(0)
#define TWINLLM_OPERANDS_48 TWINLLM_OPERANDS_32, TWINLLM_16_FROM(32)
#define TWINLLM_OPERANDS_64 TWINLLM_OPERANDS_32, TWINLLM_32_FROM(32)
#define TWINLLM_OPERANDS_80 TWINLLM_OPERANDS_64, TWINLLM_16_FROM(64)
#define TWINLLM_OPERANDS_96 TWINLLM_OPERANDS_64, TWINLLM_32_FROM(64)
#define TWINLLM_OPERANDS_112 TWINLLM_OPERANDS_96, TWINLLM_16_FROM(96)
#define TWINLLM_OPERANDS_128 TWINLLM_OPERANDS_96, TWINLLM_32_FROM(96)
#define TWINLLM_TYPED(types, columns, count, tail, ...)                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." types \
               " {" TWINLLM_REGISTERS_##count "}, " tail ";"                 \
               : TWINLLM_OPERANDS_##count                                    \
               : __VA_ARGS__)
#define TWINLLM_WGMMA(columns, count, ...)                      \
  if constexpr (kCount == count && std::is_same_v<T, __half>) { \
    TWINLLM_TYPED("f16.f16", columns, count, __VA_ARGS__);      \
  } else if constexpr (kCount == count) {                       \
    TWINLLM_TYPED("bf16.bf16", columns, count, __VA_ARGS__);    \
  }

/// Starts `d += a * b^T`, or `d = a * b^T` without `kAdd`, over 16 columns of two tiles. `b` has
/// `2 * kCount` rows.
template <typename T, bool kAdd = true, size_t kCount>
__device__ __forceinline__ void wgmma(std::array<float, kCount>& d, uint64_t a, uint64_t b) {
#define TWINLLM_INPUTS "l"(a), "l"(b), "n"(int{kAdd})
  TWINLLM_WGMMA(16, 8, "%8, %9, %10, 1, 1, 0, 0", TWINLLM_INPUTS);
  TWINLLM_WGMMA(32, 16, "%16, %17, %18, 1, 1, 0, 0", TWINLLM_INPUTS);
  TWINLLM_WGMMA(64, 32, "%32, %33, %34, 1, 1, 0, 0", TWINLLM_INPUTS);
  TWINLLM_WGMMA(96, 48, "%48, %49, %50, 1, 1, 0, 0", TWINLLM_INPUTS);
  TWINLLM_WGMMA(128, 64, "%64, %65, %66, 1, 1, 0, 0", TWINLLM_INPUTS);
  TWINLLM_WGMMA(160, 80, "%80, %81, %82, 1, 1, 0, 0", TWINLLM_INPUTS);
  TWINLLM_WGMMA(192, 96, "%96, %97, %98, 1, 1, 0, 0", TWINLLM_INPUTS);
  TWINLLM_WGMMA(224, 112, "%112, %113, %114, 1, 1, 0, 0", TWINLLM_INPUTS);
  TWINLLM_WGMMA(256, 128, "%128, %129, %130, 1, 1, 0, 0", TWINLLM_INPUTS);
#undef TWINLLM_INPUTS
}

/// Starts `d += a * b`, with `a` in registers, over 16 rows of a tile of `2 * kCount` columns.
template <typename T, size_t kCount>
__device__ __forceinline__ void wgmma(std::array<float, kCount>& d, const Fragment& a, uint64_t b) {
#define TWINLLM_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)
  TWINLLM_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", TWINLLM_INPUTS);
  TWINLLM_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", TWINLLM_INPUTS);
#undef TWINLLM_INPUTS
}

#endif

}  // namespace twinllm::kernels::cuda
