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
    return blocks[first_block + heads.block_size.quotient(position)];
  }

  /// The key at `position` in `block`.
  __device__ const T* key(int block, int kv_head, int position) const {
    return heads.cached(block, kv_head, heads.block_size.remainder(position));
  }

  /// Elements from a key to its value.
  __device__ int64_t key_to_value() const {
    return int64_t{heads.num_kv_heads} * heads.block_size.value() * heads.head_size;
  }

  __device__ T* output(int token, int head) const { return out[token] + head * heads.head_size; }
  __device__ int slot(int state, int head) const { return state * heads.num_heads + head; }
  __device__ float* state_output(int slot) const {
    return state_outputs + int64_t{slot} * heads.head_size;
  }
};

/// Stands for minus infinity where a difference of two must stay a number.
inline constexpr float kLowestScore = -1e30F;

/// Turns a running softmax into the two numbers of a stored state: `{log_sum, 1 / sum}`.
__device__ __forceinline__ float2 close_softmax(float highest, float sum) {
  return sum > 0 ? float2{highest + __log2f(sum), __fdividef(1.0F, sum)} : float2{kLowestScore, 0};
}

/// The softmax over some keys: the sum of their weights, and of their weighted values in `kWidth`
/// dimensions. A key with the score `highest` weighs 1.
template <int kWidth>
struct SoftmaxState {
  float highest = kLowestScore;
  float sum = 0;
  Floats<kWidth> total{};

  __device__ Floats<kWidth> mean() const {
    const float inverse = close_softmax(highest, sum).y;
    Floats<kWidth> values;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      values[i] = total[i] * inverse;
    }
    return values;
  }
};

/// The state of all keys from those of `kCount` disjoint sets, which `part(i)` loads.
template <int kCount, typename Part>
__device__ __forceinline__ auto merge_states(Part part) {
  std::array<decltype(part(0)), kCount> parts;
  decltype(part(0)) merged;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    parts[i] = part(i);
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    merged.highest = fmaxf(merged.highest, parts[i].highest);
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float weight = fast_exp2(parts[i].highest - merged.highest);
    merged.sum = fmaf(weight, parts[i].sum, merged.sum);
#pragma unroll
    for (size_t j = 0; j < merged.total.size(); ++j) {
      merged.total[j] = fmaf(weight, parts[i].total[j], merged.total[j]);
    }
  }
  return merged;
}

/// Writes part of one head's output from the token's states in the workspace: four dimensions, and
/// the same in each further of `kRuns` equal runs of the head.
template <int kRuns, typename T>
__device__ __forceinline__ void finish_token(const Attention<T>& p, const MergeWork& work, int head,
                                             int dimension) {
  constexpr int kBatch = 4;
  constexpr int kWidth = 4 * kRuns;
  const int apart = p.heads.head_size / kWidth;  // For each dimension of a thread.
  SoftmaxState<kWidth> merged;
  for (int first = 0; first < work.num_states; first += kBatch) {
    merged = merge_states<kBatch + 1>([&](int i) {
      SoftmaxState<kWidth> state;
      if (i < kBatch && first + i < work.num_states) {
        // Other blocks wrote these, so they are read past this multiprocessor's cache.
        const int slot = p.slot(work.first_state + first + i, head);
        state = {__ldcg(p.state_log_sums + slot), 1};
#pragma unroll
        for (int j = 0; j < kWidth; j += 4) {
          const float4 four =
              __ldcg(reinterpret_cast<const float4*>(p.state_output(slot) + dimension + j * apart));
          memcpy(&state.total[j], &four, sizeof(four));
        }
      }
      return i < kBatch ? state : merged;
    });
  }
  const Floats<kWidth> mean = merged.mean();
#pragma unroll
  for (int j = 0; j < kWidth; j += 4) {
    store(p.output(work.token, head) + dimension + j * apart,
          Floats<4>{mean[j], mean[j + 1], mean[j + 2], mean[j + 3]});
  }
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
