#include <algorithm>

#include "base/rounding.h"
#include "kernels/cuda/attention.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kMergeThreads = 256;
constexpr int kMergeBlocksPerMultiprocessor = 4;
constexpr int kMergeWidth = 8;
constexpr int kMaxHeadSize = 512;
constexpr int kWarps = 8;

template <typename T, int kHeadSize>
__global__ void merge_kernel(const __grid_constant__ Attention<T> p, const MergeWork* merges,
                             int num_merges) {
  constexpr int kLanes = kHeadSize / kMergeWidth;
  allow_next_kernel();
  const auto work_at = [&](int index) {
    return index < num_merges * p.heads.num_heads ? merges[index / p.heads.num_heads]
                                                  : MergeWork{.token = -1};
  };
  // The plan was complete before `attend_tiles` let any later kernel start.
  int index = (blockIdx.x * kMergeThreads + threadIdx.x) / kLanes;
  MergeWork work = work_at(index);
  wait_for_previous_kernel();
  while (work.token >= 0) {
    finish_token<kMergeWidth / 4>(p, work, index % p.heads.num_heads, threadIdx.x % kLanes * 4);
    index += gridDim.x * kMergeThreads / kLanes;
    work = work_at(index);
  }
}

// For any type and head size: a block takes one head of one token, and a warp one key at a time.
template <typename T, int kPerLane>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    attend_any_kernel(const __grid_constant__ Attention<T> p, const int32_t* positions,
                      const int32_t* first_blocks) {
  __shared__ float means[kWarps][kPerLane * kWarpSize];
  __shared__ float log_sums[kWarps];
  allow_next_kernel();
  wait_for_previous_kernel();
  const int token = blockIdx.x;
  const int head = blockIdx.y;
  if (p.kv_indices[token] < 0) {
    return;
  }
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const auto read = [&](const T* source) {
    Floats<kPerLane> values;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int dimension = i * kWarpSize + lane;
      values[i] = dimension < p.heads.head_size ? static_cast<float>(source[dimension]) : 0.0F;
    }
    return values;
  };

  const auto query = read(p.heads.head(token, head));
  const int last = positions[token];
  Floats<kPerLane> total{};
  float highest = kLowestScore;
  float sum = 0;
#pragma unroll 2
  for (int position = max(0, p.window_begin(last)) + warp; position <= last; position += kWarps) {
    const T* source = p.key(p.block_of(first_blocks[token], position), head / p.group, position);
    const auto key = read(source);
    const auto value = read(source + p.key_to_value());
    float score = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      score += query[i] * key[i];
    }
    score = sum_over_lanes(score) * p.scale;
    const float kept = fast_exp2(fminf(highest - score, 0));
    const float weight = fast_exp2(fminf(score - highest, 0));
    highest = fmaxf(highest, score);
    sum = sum * kept + weight;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      total[i] = total[i] * kept + weight * value[i];
    }
  }

  const auto [log_sum, inverse] = close_softmax(highest, sum);
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    means[warp][i * kWarpSize + lane] = total[i] * inverse;
  }
  if (lane == 0) {
    log_sums[warp] = log_sum;
  }
  __syncthreads();
  for (int dimension = threadIdx.x; dimension < p.heads.head_size; dimension += blockDim.x) {
    const auto merged = merge_states<kWarps>(
        [&](int other) { return SoftmaxState<1>{log_sums[other], 1, {means[other][dimension]}}; });
    p.output(token, head)[dimension] = static_cast<T>(merged.mean()[0]);
  }
}

void attend_any(const AttentionArgs& args, const AttentionPlan& plan) {
  dispatch_floating(args.out.dtype, [&]<typename T>() {
    launch(plan.shape.head_size <= 4 * kWarpSize ? attend_any_kernel<T, 4>
                                                 : attend_any_kernel<T, kMaxHeadSize / kWarpSize>,
           {dim3(plan.bucket.num_tokens, plan.shape.num_heads), kWarps * kWarpSize}, args.out,
           Attention<T>(args, plan), plan.positions, plan.first_blocks);
  });
}

void merge(const AttentionArgs& args, const AttentionPlan& plan) {
  const int64_t lanes =
      int64_t{plan.num_merges} * plan.shape.num_heads * plan.shape.head_size / kMergeWidth;
  const auto blocks = std::clamp<int64_t>(
      ceil_div<int64_t>(lanes, kMergeThreads), 1,
      gpu_facts(args.out.device).num_multiprocessors * kMergeBlocksPerMultiprocessor);
  dispatch_heads(args, plan, [&]<typename T, int kHeadSize>() {
    launch(merge_kernel<T, kHeadSize>, {static_cast<unsigned>(blocks), kMergeThreads}, args.out,
           Attention<T>(args, plan), plan.merges, plan.num_merges);
  });
}

bool has_fast_kernels(const AttentionArgs& args, const AttentionShape& shape) {
  return args.out.dtype != DataType::kFloat && (shape.head_size == 64 || shape.head_size == 128) &&
         shape.num_heads <= kTileRows * shape.num_kv_heads && args.scale > 0 &&
         has_aligned_heads(args.rope, shape) && has_aligned_rows(args.out);
}

}  // namespace

void attention(const AttentionArgs& args, const AttentionPlan& plan) {
  if (!has_fast_kernels(args, plan.shape)) {
    cuda::rope_kv_write(args.rope, plan, args.prefetch);
    attend_any(args, plan);
  } else if (plan.bucket.decode_only) {
    attend_rows(args, plan);
  } else {
    cuda::rope_kv_write(args.rope, plan, args.prefetch);
    attend_tiles(args, plan);
    attend_rows(args, plan);
    merge(args, plan);
  }
}

}  // namespace twinllm::kernels::cuda
