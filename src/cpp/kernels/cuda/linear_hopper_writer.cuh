#pragma once

// Turns the sums of the Hopper product into results, straight from a warp's registers. Several
// groups are worked out before any is stored, so that their latencies overlap.

#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/mma.cuh"

namespace twinllm::kernels::cuda::hopper {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// A warp's 16 weight rows are 16 columns, or 8 gates and their ups.
template <typename T>
class Writer {
 public:
  __device__ Writer(const Linear<T>& p, int first_token, int most_tokens, int first_column)
      : p_(p) {
    const int g = threadIdx.x % kWarpSize / 4;
    const int t = threadIdx.x % 4;
    const int column = first_column + (p.gated ? 2 * t : t / 2 * 4 + t % 2 * 8);
    out_ = p.out[first_token + g] + column;
    tokens_left_ = column < p.n ? min(most_tokens, p.tokens - first_token) - g : 0;
    biases_ = p.biases(min(first_column + g, p.n - 1));
    if (!p.gated) {
      biases_.y = p.biases(min(first_column + g + 8, p.n - 1)).x;
    }
    settle(out_, tokens_left_);
  }

  /// `sums` are those of the groups `first`, `first + apart` and so on.
  template <size_t kCount>
  __device__ void write(const std::array<float, kCount>& sums, int first, int apart) const {
    if (p_.gated) {
      put_each<kCount / 4>(first, apart, [&](int i) {
        return transposed(true, {sums[i], sums[i + 2]}, {sums[i + 1], sums[i + 3]}, biases_);
      });
    } else {
      put_each<kCount / 4>(first, apart, [&](int i) {
        const uint32_t low = transposed(false, {sums[i]}, {sums[i + 1]}, {biases_.x});
        const uint32_t high = transposed(false, {sums[i + 2]}, {sums[i + 3]}, {biases_.y});
        return trade(low, high, 1);
      });
    }
  }

 private:
  __device__ static uint32_t transposed(bool gated, float2 token, float2 next, float2 biases) {
    return transpose_block(
        pack_pair<T>(activate(gated, 1, token, biases), activate(gated, 1, next, biases)));
  }

  // `results(i)` are those of the group whose sums start at `i`.
  template <int kGroups, typename Results>
  __device__ void put_each(int first, int apart, Results results) const {
    constexpr int kAtOnce = kGroups % 8 == 0 ? 8 : kGroups % 4 == 0 ? 4 : kGroups;
    T* out = out_ + first * 8 * p_.out.stride;
    const int64_t stride = apart * 8 * p_.out.stride;
    const int tokens = tokens_left_ - first * 8;
#pragma unroll
    for (int group = 0; group < kGroups; group += kAtOnce) {
      std::array<decltype(results(0)), kAtOnce> pairs;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        pairs[i] = results(4 * (group + i));
      }
      const auto each = [&](auto put) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          if ((group + i) * apart * 8 < tokens) {
            put(out + (group + i) * stride, pairs[i]);
          }
        }
      };
      if (p_.accumulate) {
        each([](T* target, auto values) { add(target, values); });
      } else {
        each([](T* target, auto values) { *reinterpret_cast<decltype(values)*>(target) = values; });
      }
    }
  }

  // Each element has one writer, so the sum is repeatable. L2 adds without a round trip.
  template <typename Pairs>
  __device__ static void add(T* out, Pairs pairs) {
    constexpr bool kIsHalf = std::is_same_v<T, __half>;
    if constexpr (sizeof(Pairs) == 4 && kIsHalf) {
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

}  // namespace twinllm::kernels::cuda::hopper
