#pragma once

// Matrix instructions of one warp. With `g = lane / 4` and `t = lane % 4`, a lane holds rows `g`
// and `g + 8` and columns `2t` and `2t + 1` of every 16 x 8 block of a result.

#include "kernels/cuda/values.cuh"

namespace twinllm::kernels::cuda {

/// Four 8 x 8 blocks of 16-bit values; as a left operand: top left, bottom left, top right, bottom
/// right.
using Fragment = std::array<uint32_t, 4>;

/// `c[0..3] += a * b` for a 16 x 16 `a` and a 16 x 8 `b`.
template <typename T>
__device__ __forceinline__ void mma(float* c, const Fragment& a, uint32_t b0, uint32_t b1) {
#define TWINLLM_MMA(types)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types                         \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, __half>) {
    TWINLLM_MMA("f16.f16");
  } else {
    TWINLLM_MMA("bf16.bf16");
  }
#undef TWINLLM_MMA
}

/// Lane `i` names row `i % 8` of block `i / 8`.
__device__ __forceinline__ Fragment load_fragment(uint32_t row) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
               : "r"(row)
               : "memory");
  return f;
}

/// As `load_fragment`, with each block transposed.
__device__ __forceinline__ Fragment load_transposed_fragment(uint32_t row) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
               : "r"(row)
               : "memory");
  return f;
}

__device__ __forceinline__ uint32_t transpose_block(uint32_t block) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(block));
  return block;
}

/// Lanes `distance` apart trade, so that one has both lanes' `first` and the other both `second`s,
/// in the order of the lanes. That makes for wider stores, which L2 takes faster.
__device__ __forceinline__ uint2 trade(uint32_t first, uint32_t second, int distance) {
  const bool is_later = (threadIdx.x & distance) != 0;
  const uint32_t traded = __shfl_xor_sync(kAllLanes, is_later ? first : second, distance);
  return is_later ? uint2{traded, second} : uint2{first, traded};
}

/// Of four blocks of a result, lane `t` gets the whole of row `g` of block `t`.
__device__ __forceinline__ uint4 trade_in_four(const Fragment& blocks) {
  const uint2 low = trade(blocks[0], blocks[1], 1);
  const uint2 high = trade(blocks[2], blocks[3], 1);
  const uint2 even = trade(low.x, high.x, 2);
  const uint2 odd = trade(low.y, high.y, 2);
  return {even.x, odd.x, even.y, odd.y};
}

/// Where the 16-byte `piece` of `row` lies in a tile of `rows` rows: 128 bytes of every row, then
/// the next 128, with the pieces shuffled so that a column spreads over all banks. This is the
/// layout that Hopper's matrix instructions and copy engine call the 128-byte swizzle.
__host__ __device__ constexpr int swizzled(int rows, int row, int piece) {
  return ((piece >> 3) * rows + row) * 128 + ((piece ^ row) & 7) * 16;
}

/// From the shared address of a piece in such a tile to the one so many rows and pieces on. Neither
/// step may have a bit in common with the row or the piece that it starts from.
__device__ constexpr uint32_t swizzled_on(uint32_t address, int rows, int more_rows,
                                          int more_pieces) {
  const int step = swizzled(rows, more_rows, more_pieces);
  return (address ^ step % 128) + step / 128 * 128;
}

}  // namespace twinllm::kernels::cuda
