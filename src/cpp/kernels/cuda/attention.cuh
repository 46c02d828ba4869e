#pragma once

#include <cmath>

#include "kernels/attention.h"
#include "kernels/cuda/rope.cuh"

namespace twinllm::kernels::cuda {

/// `AttentionArgs` and their plan as a kernel takes them. Scores are kept in base 2.
template <typename T>
struct Attention {
  Heads<T> heads;
  Rows<T> out;
  float scale;
  int window;
  int group;  // Query heads for each KV head.
  bool prefetch;
  const int32_t* kv_indices;
  const int32_t* blocks;
  int32_t* counters;
  float* state_log_sums;
  float* state_outputs;

  Attention(const AttentionArgs& args, const AttentionPlan& plan)
      : heads(args.rope, plan.shape),
        out(args.out),
        scale(args.scale * static_cast<float>(M_LOG2E)),
        window(args.window > 0 ? args.window : INT32_MAX),
        group(plan.shape.num_heads / plan.shape.num_kv_heads),
        prefetch(args.prefetch),
        kv_indices(plan.kv_indices),
        blocks(plan.blocks),
        counters(plan.counters),
        state_log_sums(plan.state_log_sums),
        state_outputs(plan.state_outputs) {}

  /// The first position that a token at `position` sees; it may be negative.
  __device__ int window_begin(int position) const { return position - (window - 1); }

  /// The block that holds `position`.
  __device__ int block_of(int first_block, int position) const {
    return blocks[first_block + static_cast<unsigned>(position) / heads.block_size];
  }

  /// The key at `position` in `block`.
  __device__ const T* key(int block, int kv_head, int position) const {
    return heads.cached(block, kv_head, static_cast<unsigned>(position) % heads.block_size);
  }

  /// Elements from a key to its value.
  __device__ int64_t key_to_value() const {
    return int64_t{heads.num_kv_heads} * heads.block_size * heads.head_size;
  }

  __device__ T* output(int token, int head) const { return out[token] + head * heads.head_size; }
  __device__ int slot(int state, int head) const { return state * heads.num_heads + head; }
  __device__ float* state_output(int slot) const {
    return state_outputs + int64_t{slot} * heads.head_size;
  }
};

/// Stands for minus infinity where a difference of two must stay a number.
inline constexpr float kLowestScore = -1e30F;

/// The weighted mean of the values that some keys hold, in eight dimensions, and the base 2
/// logarithm of the sum of their weights. With no keys it is `kLowestScore` and zeros.
struct SoftmaxState {
  static constexpr int kWidth = 8;

  float log_sum = kLowestScore;
  Floats<kWidth> mean{};
};

/// The state of all keys from those of `count` disjoint sets, which `part(i)` loads.
template <int kBatch, typename Part>
__device__ __forceinline__ SoftmaxState merge_states(int count, Part part) {
  float highest = kLowestScore;
  float sum = 0;
  Floats<SoftmaxState::kWidth> total{};
  for (int first = 0; first < count; first += kBatch) {
    std::array<SoftmaxState, kBatch> parts;
    const float before = highest;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i < count) {
        parts[i] = part(first + i);
      }
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      highest = fmaxf(highest, parts[i].log_sum);
    }
    const float kept = fast_exp2(before - highest);
    sum *= kept;
#pragma unroll
    for (int j = 0; j < SoftmaxState::kWidth; ++j) {
      total[j] *= kept;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = fast_exp2(parts[i].log_sum - highest);
      sum += weight;
#pragma unroll
      for (int j = 0; j < SoftmaxState::kWidth; ++j) {
        total[j] = fmaf(weight, parts[i].mean[j], total[j]);
      }
    }
  }
  const float inverse = __fdividef(1.0F, sum);
#pragma unroll
  for (int j = 0; j < SoftmaxState::kWidth; ++j) {
    total[j] *= inverse;
  }
  return {highest + __log2f(sum), total};
}

/// Writes eight dimensions of one head's output from the token's states in the workspace.
template <typename T>
__device__ __forceinline__ void finish_token(const Attention<T>& p, const MergeWork& work, int head,
                                             int dimension) {
  const SoftmaxState merged = merge_states<4>(work.num_states, [&](int i) {
    // Other blocks wrote these, so they are read past this multiprocessor's cache.
    const int slot = p.slot(work.first_state + i, head);
    const auto* mean = reinterpret_cast<const float4*>(p.state_output(slot) + dimension);
    const float4 a = __ldcg(mean);
    const float4 b = __ldcg(mean + 1);
    return SoftmaxState{__ldcg(p.state_log_sums + slot), {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
  });
  store(p.output(work.token, head) + dimension, merged.mean);
}

/// Turns a running softmax into the two numbers of a state: `{log_sum, 1 / sum}`.
__device__ __forceinline__ float2 close_softmax(float highest, float sum) {
  return sum > 0 ? float2{highest + __log2f(sum), __fdividef(1.0F, sum)} : float2{kLowestScore, 0};
}

template <typename T>
__device__ __forceinline__ const T* pointer_of_lane(const T* pointer, int lane) {
  return reinterpret_cast<const T*>(
      __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(pointer), lane));
}

/// Calls `function.operator()<T, kHeadSize>()` for the tensors that the fast kernels take.
template <typename Function>
void dispatch_heads(const AttentionArgs& args, const AttentionPlan& plan, Function&& function) {
  dispatch_16_bit(args.out.dtype, [&]<typename T>() {
    dispatch_value<64, 128>(plan.shape.head_size,
                            [&]<int kHeadSize>() { function.template operator()<T, kHeadSize>(); });
  });
}

/// In a decode-only bucket this is all of `attention`. Otherwise it follows `attend_tiles`.
void attend_rows(const AttentionArgs& args, const AttentionPlan& plan);
/// Follows `rope_kv_write`.
void attend_tiles(const AttentionArgs& args, const AttentionPlan& plan);

}  // namespace twinllm::kernels::cuda
