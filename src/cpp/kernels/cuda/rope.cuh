#pragma once

#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/elementwise.cuh"
#include "kernels/rope.h"

namespace twinllm::kernels::cuda {

/// A step's queries, keys and values, and the layer's cache. In `qkv` the heads are numbered
/// through: queries, keys, values.
template <typename T>
struct Heads {
  Rows<T> qkv;
  Rows<T> cache;
  Rows<const float> cos_sin;
  const T* q_norm;
  const T* k_norm;
  float norm_eps;
  int num_heads;
  int num_kv_heads;
  int head_size;
  float inverse_head_size;
  Divisor block_size;

  Heads(const RopeArgs& args, const AttentionShape& shape)
      : qkv(args.qkv),
        cache(args.kv_cache),
        cos_sin(args.cos_sin.value_or(TensorView{})),
        q_norm(data_or_null<T>(args.q_norm)),
        k_norm(data_or_null<T>(args.k_norm)),
        norm_eps(args.norm_eps),
        num_heads(shape.num_heads),
        num_kv_heads(shape.num_kv_heads),
        head_size(shape.head_size),
        inverse_head_size(1.0F / static_cast<float>(head_size)),
        block_size(shape.block_size) {}

  __device__ T* head(int token, int index) const { return qkv[token] + index * head_size; }

  /// Where a block keeps one position. `plane` counts the key heads, then the value heads.
  __device__ T* cached(int block, int plane, int offset) const {
    return cache[block] + (int64_t{plane} * block_size.value() + offset) * head_size;
  }

  __device__ T* cached_at_index(int kv_index, int plane) const {
    return cached(block_size.quotient(kv_index), plane, block_size.remainder(kv_index));
  }
};

/// Whether all heads are made of whole 16-byte pieces in both of their halves.
inline bool has_aligned_heads(const RopeArgs& args, const AttentionShape& shape) {
  const auto aligned = [](const std::optional<TensorView>& tensor) {
    return !tensor || has_aligned_rows(*tensor);
  };
  return shape.head_size % 16 == 0 && aligned(args.qkv) && aligned(args.kv_cache) &&
         aligned(args.cos_sin) && aligned(args.q_norm) && aligned(args.k_norm);
}

/// Normalizes and rotates one head. Each of `lanes` neighbouring lanes holds eight elements of its
/// first half and their partners in the second; the whole warp takes part.
template <typename T, bool kAligned>
class HeadRotation {
 public:
  static constexpr int kPairs = 8;

  struct Halves {
    Floats<kPairs> low;
    Floats<kPairs> high;
  };

  /// Reads only tables that no kernel writes.
  __device__ HeadRotation(const Heads<T>& heads, int head, int position, int lanes)
      : first_(static_cast<int>(threadIdx.x) % lanes * kPairs),
        half_(heads.head_size / 2),
        lanes_(lanes),
        inverse_size_(heads.inverse_head_size),
        eps_(heads.norm_eps) {
    const bool is_value = head >= heads.num_heads + heads.num_kv_heads;
    const T* gains = head < heads.num_heads ? heads.q_norm : heads.k_norm;
    normalized_ = !is_value && gains != nullptr;
    const bool rotated = !is_value && heads.cos_sin.data != nullptr;
    const Halves gain = normalized_ ? read(gains) : Halves{};
    const Halves cos_sin = rotated ? read(heads.cos_sin[position]) : Halves{};
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float low = normalized_ ? gain.low[i] : 1;
      const float high = normalized_ ? gain.high[i] : 1;
      const float cos = rotated ? cos_sin.low[i] : 1;
      to_low_.low[i] = low * cos;
      to_low_.high[i] = -high * cos_sin.high[i];
      to_high_.low[i] = low * cos_sin.high[i];
      to_high_.high[i] = high * cos;
    }
  }

  __device__ Halves apply(const T* source) const {
    const Halves x = read(source);
    const float own = first_ < half_ ? sum_of_squares(x.low) + sum_of_squares(x.high) : 0;
    const float squares = sum_over_lanes(own, lanes_);
    const float scale = normalized_ ? rsqrtf(fmaf(squares, inverse_size_, eps_)) : 1;
    Halves y;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      y.low[i] = fmaf(x.low[i], to_low_.low[i], x.high[i] * to_low_.high[i]) * scale;
      y.high[i] = fmaf(x.low[i], to_high_.low[i], x.high[i] * to_high_.high[i]) * scale;
    }
    return y;
  }

  __device__ Halves read(const auto* source) const {
    Halves x{};
    if constexpr (kAligned) {
      // Spare lanes read too, since without a branch other work can fill the wait.
      source += first_ < half_ ? first_ : 0;
      x = {load<kPairs>(source), load<kPairs>(source + half_)};
    } else {
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        if (first_ + i < half_) {
          x.low[i] = static_cast<float>(source[first_ + i]);
          x.high[i] = static_cast<float>(source[half_ + first_ + i]);
        }
      }
    }
    return x;
  }

  __device__ void write(T* target, const Halves& x) const {
    if constexpr (kAligned) {
      if (first_ < half_) {
        store(target + first_, x.low);
        store(target + half_ + first_, x.high);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        if (first_ + i < half_) {
          target[first_ + i] = static_cast<T>(x.low[i]);
          target[half_ + first_ + i] = static_cast<T>(x.high[i]);
        }
      }
    }
  }

 private:
  int first_;
  int half_;
  int lanes_;
  float inverse_size_;
  float eps_;
  bool normalized_;
  // What each half of the input gives to each half of the output, gains included.
  Halves to_low_;
  Halves to_high_;
};

}  // namespace twinllm::kernels::cuda
