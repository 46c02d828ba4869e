#pragma once

// Turns the sums of the Hopper product into results, straight from a warp's registers.

#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/mma.cuh"

namespace twinllm::kernels::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// A warp's 16 weight rows are 16 columns, or 8 gates and their ups.
template <typename T>
class Writer {
 public:
  __device__ Writer(const Linear<T>& p, int first_token, int first_column) : p_(p) {
    const int g = threadIdx.x % kWarpSize / 4;
    const int t = threadIdx.x % 4;
    const int column = first_column + (p.gated ? 2 * t : t / 2 * 4 + t % 2 * 8);
    out_ = p.out[first_token + g] + column;
    tokens_left_ = column < p.n ? p.tokens - first_token - g : 0;
    biases_ = p.biases(min(first_column + g, p.n - 1));
    if (!p.gated) {
      biases_.y = p.biases(min(first_column + g + 8, p.n - 1)).x;
    }
    settle(out_, tokens_left_);
  }

  /// `scales` are those of this lane's two tokens.
  template <bool kGated>
  __device__ void write(int group, const float* sums, float2 scales) const {
    T* out = out_ + group * 8 * p_.out.stride;
    const bool inside = group * 8 < tokens_left_;
    const auto transposed = [&](int i, float2 biases) {
      return transpose_block(
          pack_pair<T>(activate(kGated, scales.x, {sums[i], sums[2]}, biases),
                       activate(kGated, scales.y, {sums[i + 1], sums[3]}, biases)));
    };
    const uint32_t low = transposed(0, biases_);
    if constexpr (kGated) {
      if (inside) {
        put(out, low);
      }
    } else {
      // Neighbours trade halves, so that each has four columns in a row.
      const uint32_t high = transposed(2, {biases_.y, 0});
      const bool is_odd = threadIdx.x % 2 != 0;
      const uint32_t traded = __shfl_xor_sync(kAllLanes, is_odd ? low : high, 1);
      if (inside) {
        put(out, is_odd ? uint2{traded, high} : uint2{low, traded});
      }
    }
  }

 private:
  // Each element has one writer, so the sum is repeatable. L2 adds without a round trip.
  template <typename Pairs>
  __device__ void put(T* out, Pairs pairs) const {
    constexpr bool kIsHalf = std::is_same_v<T, __half>;
    if (!p_.accumulate) {
      *reinterpret_cast<Pairs*>(out) = pairs;
    } else if constexpr (sizeof(Pairs) == 4 && kIsHalf) {
      asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(out), "r"(pairs));
    } else if constexpr (sizeof(Pairs) == 4) {
      asm volatile("red.global.add.noftz.bf16x2 [%0], %1;" ::"l"(out), "r"(pairs));
    } else if constexpr (kIsHalf) {
      asm volatile("red.global.add.noftz.v2.f16x2 [%0], {%1, %2};" ::"l"(out), "r"(pairs.x),
                   "r"(pairs.y));
    } else {
      asm volatile("red.global.add.noftz.v2.bf16x2 [%0], {%1, %2};" ::"l"(out), "r"(pairs.x),
                   "r"(pairs.y));
    }
  }

  const Linear<T>& p_;
  T* out_;
  int tokens_left_;
  float2 biases_;
};

#endif

}  // namespace twinllm::kernels::cuda
