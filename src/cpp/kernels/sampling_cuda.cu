// Two kernels: the first reads each row once, spread over many blocks, and the second gives each
// row one block, which works from the summaries. Their shapes do not depend on the rows' settings.
#include "base/rounding.h"
#include "kernels/sampling.h"
#include "kernels/sampling_block.cuh"

namespace twinllm::kernels::cuda {
namespace {

using namespace sampling;

constexpr int kSummaryThreads = 128;
constexpr int kWarpSegments = 4;
constexpr int kBlockSegments = kSummaryThreads / kWarpSize * kWarpSegments;
constexpr int kMaxRowThreads = 1024;

template <typename T>
struct SampleParams {
  const T* logits;
  int64_t row_stride;
  int32_t vocab_size;
  int32_t num_segments;
  const PlannedRow* rows;
  const int32_t* lists;
  int32_t* last_tokens;
  SampledToken* results;
  SegmentSummary* summaries;

  __device__ const T* row_logits(int64_t index) const { return logits + index * row_stride; }
  __device__ SegmentSummary* adjusted_summaries(int64_t index) const {
    return summaries + index * 2 * num_segments;
  }
  __device__ SegmentSummary* raw_summaries(int64_t index) const {
    return adjusted_summaries(index) + num_segments;
  }
  __device__ Adjuster adjuster(int64_t index, const PlannedRow& row) const {
    return {has_adjustments(row) ? rows + index : nullptr, lists,
            token_in_flight(row, last_tokens)};
  }
};

__device__ __forceinline__ void summarize(const Run& run, bool with_mass, float scale,
                                          SegmentSummary* out) {
  const float top = segment_max(run);
  const float mass = with_mass ? segment_mass(run, top, scale) : 0;
  if (lane_index() == 0) {
    *out = {top, mass};
  }
}

template <typename T>
__global__ void __launch_bounds__(kSummaryThreads)
    summarize_rows(const SampleParams<T> params, const uint32_t blocks_per_row) {
  const uint32_t index = blockIdx.x / blocks_per_row;
  // The model's weights have pushed the plan out of the cache since it was written.
  const size_t row_address = __cvta_generic_to_global(params.rows + index);
  asm volatile("prefetch.global.L2 [%0];" ::"l"(row_address + threadIdx.x % sizeof(PlannedRow)));
  allow_next_kernel();
  wait_for_previous_kernel();
  const PlannedRow row = params.rows[index];
  if (row.task == RowTask::kNone) {
    return;
  }
  const int32_t first = blockIdx.x % blocks_per_row * kBlockSegments + warp_index() * kWarpSegments;
  PackedRun<T> packed[kWarpSegments];
#pragma unroll
  for (int i = 0; i < kWarpSegments; ++i) {
    packed[i] = fetch_run(params.row_logits(index), params.vocab_size, first + i);
  }
  const Adjuster adjuster = params.adjuster(index, row);
#pragma unroll
  for (int i = 0; i < kWarpSegments; ++i) {
    const int32_t segment = first + i;
    if (segment >= params.num_segments) {
      return;
    }
    Run run = unpack(packed[i]);
    if (row.top_logprobs >= 0) {
      summarize(run, true, kRawScale, params.raw_summaries(index) + segment);
    }
    if (adjuster.row != nullptr) {
      run = adjust(run, first_token_of_run(segment), adjuster);
    }
    if (row.task != RowTask::kScore) {
      summarize(run, row.task == RowTask::kDraw, row.scale,
                params.adjusted_summaries(index) + segment);
    }
  }
}

template <typename T>
__global__ void __launch_bounds__(kMaxRowThreads) finish_rows(const SampleParams<T> params) {
  extern __shared__ SegmentSummary segments[];
  __shared__ BlockScratch scratch;
  allow_next_kernel();
  wait_for_previous_kernel();
  const uint32_t index = blockIdx.x;
  const PlannedRow row = params.rows[index];
  if (row.task == RowTask::kNone) {
    return;
  }
  int32_t token = row.scored_token;
  if (row.task != RowTask::kScore) {
    BlockLogits<T> adjusted(params.row_logits(index), params.vocab_size,
                            params.adjuster(index, row), params.adjusted_summaries(index), segments,
                            scratch);
    token = choose_token(adjusted, row);
  }
  if (threadIdx.x == 0) {
    publish(token, row, params.last_tokens, params.results);
  }
  if (row.top_logprobs >= 0) {
    BlockLogits<T> raw(params.row_logits(index), params.vocab_size, Adjuster{},
                       params.raw_summaries(index), segments, scratch);
    report_logprobs(raw, token, row.top_logprobs, params.results[row.result]);
  }
}

template <typename T>
void sample_as(const TensorView& logits, const SamplingPlan& plan) {
  const SampleParams<T> params{
      .logits = logits.as<const T>(),
      .row_stride = logits.strides[0],
      .vocab_size = plan.vocab_size,
      .num_segments = ceil_div(plan.vocab_size, kSegmentTokens),
      .rows = plan.rows,
      .lists = plan.lists,
      .last_tokens = plan.last_tokens,
      .results = plan.results,
      .summaries = plan.summaries,
  };
  const auto rows = static_cast<uint32_t>(plan.num_rows);
  const uint32_t blocks_per_row = ceil_div(params.num_segments, kBlockSegments);
  launch(summarize_rows<T>, {.grid = rows * blocks_per_row, .block = kSummaryThreads}, logits,
         params, blocks_per_row);
  // Two half-sized blocks fit on a multiprocessor, where two full ones would take turns.
  const bool crowded = plan.num_rows > gpu_facts(plan.device).num_multiprocessors;
  const uint32_t threads = crowded ? kMaxRowThreads / 2 : kMaxRowThreads;
  launch(finish_rows<T>,
         {.grid = rows,
          .block = threads,
          .shared_bytes = params.num_segments * sizeof(SegmentSummary)},
         logits, params);
}

}  // namespace

void sample(const TensorView& logits, const SamplingPlan& plan) {
  dispatch_floating(logits.dtype, [&]<typename T>() { sample_as<T>(logits, plan); });
}

}  // namespace twinllm::kernels::cuda
