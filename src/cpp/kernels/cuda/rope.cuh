#pragma once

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
  int block_size;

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
        block_size(shape.block_size) {}

  __device__ T* head(int token, int index) const { return qkv[token] + index * head_size; }

  /// Where a block keeps one position. `plane` counts the key heads, then the value heads.
  __device__ T* cached(int block, int plane, int offset) const {
    return cache[block] + (int64_t{plane} * block_size + offset) * head_size;
  }

  __device__ T* cached_at_index(int kv_index, int plane) const {
    return cached(kv_index / block_size, plane, kv_index % block_size);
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
        eps_(heads.norm_eps) {
    const bool is_value = head >= heads.num_heads + heads.num_kv_heads;
    const T* gains = head < heads.num_heads ? heads.q_norm : heads.k_norm;
    normalized_ = !is_value && gains != nullptr;
    rotated_ = !is_value && heads.cos_sin.data != nullptr;
    gains_ = normalized_ ? read(gains) : Halves{};
    cos_sin_ = rotated_ ? read(heads.cos_sin[position]) : Halves{};
  }

  __device__ Halves apply(const T* source) const {
    Halves x = read(source);
    const float squares = sum_over_lanes(sum_of_squares(x.low) + sum_of_squares(x.high), lanes_);
    const float scale = rsqrtf(__fdividef(squares, static_cast<float>(2 * half_)) + eps_);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float low = normalized_ ? x.low[i] * scale * gains_.low[i] : x.low[i];
      const float high = normalized_ ? x.high[i] * scale * gains_.high[i] : x.high[i];
      x.low[i] = rotated_ ? low * cos_sin_.low[i] - high * cos_sin_.high[i] : low;
      x.high[i] = rotated_ ? high * cos_sin_.low[i] + low * cos_sin_.high[i] : high;
    }
    return x;
  }

  __device__ Halves read(const auto* source) const {
    Halves x{};
    if constexpr (kAligned) {
      if (first_ < half_) {
        x = {load<kPairs>(source + first_), load<kPairs>(source + half_ + first_)};
      }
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
  float eps_;
  bool normalized_;
  bool rotated_;
  Halves gains_;
  Halves cos_sin_;
};

}  // namespace twinllm::kernels::cuda
