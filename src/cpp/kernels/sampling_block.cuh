#pragma once

#include "kernels/sampling_segment.cuh"

namespace twinllm::kernels::sampling {

inline constexpr int kDigitBits = 8;
inline constexpr int kDigits = 1 << kDigitBits;

/// The shared memory of a `BlockLogits`, apart from the summaries.
struct BlockScratch {
  uint64_t of_warp[kWarpSize];
  int32_t counts[kDigits];  // The largest digit first.
  int32_t bins_above;
  int32_t values_above;
};

/// The `Logits` of sampling_row.h for a block of at least `kDigits` threads. All of them make the
/// same calls.
template <typename T>
class BlockLogits {
 public:
  /// Copies `summaries` to `segments`, in shared memory.
  __device__ BlockLogits(const T* row, int32_t vocab_size, const Adjuster& adjuster,
                         const SegmentSummary* summaries, SegmentSummary* segments,
                         BlockScratch& scratch)
      : row_(row),
        vocab_size_(vocab_size),
        adjuster_(adjuster),
        segments_(segments),
        scratch_(scratch) {
    for_each_index(num_segments(), [&](int32_t index) { segments[index] = summaries[index]; });
    __syncthreads();
  }

  __device__ int32_t vocab_size() const { return vocab_size_; }
  __device__ int32_t num_segments() const {
    return (vocab_size_ + kSegmentTokens - 1) / kSegmentTokens;
  }
  __device__ const SegmentSummary& segment(int32_t index) const { return segments_[index]; }
  __device__ bool is_leader() const { return threadIdx.x == 0; }

  __device__ float at(int32_t token) const {
    const float logit = make_finite(static_cast<float>(row_[token]));
    return adjuster_.row == nullptr ? logit : adjust({logit}, token, adjuster_).logits[0];
  }

  template <typename Visit>
  __device__ void for_each_index(int32_t count, const Visit& visit) const {
#pragma unroll 1
    for (auto index = static_cast<int32_t>(threadIdx.x); index < count; index += blockDim.x) {
      visit(index);
    }
  }

  template <typename Visit>
  __device__ void for_each_token(float floor, const Visit& visit) const {
    for_each_segment(floor, [&](int32_t segment, const Run& run) {
#pragma unroll
      for (int i = 0; i < kRunTokens; ++i) {
        if (run.logits[i] > floor) {
          visit(run.logits[i], first_token_of_run(segment) + i);
        }
      }
    });
  }

  __device__ void weigh_above(float floor, float scale) {
    for_each_segment(floor, [&](int32_t segment, Run run) {
#pragma unroll
      for (float& logit : run.logits) {
        logit = logit > floor ? logit : kMinusInfinity;
      }
      const float mass = segment_mass(run, segments_[segment].max, scale);
      if (lane_index() == 0) {
        segments_[segment].mass = mass;
      }
    });
    __syncthreads();
  }

  __device__ uint64_t max(uint64_t value) {
    return reduce(value, [](uint64_t own) {
      const auto own_high = static_cast<uint32_t>(own >> 32U);
      const uint32_t high = __reduce_max_sync(kWholeWarp, own_high);
      const uint32_t low = own_high == high ? static_cast<uint32_t>(own) : 0U;
      return uint64_t{high} << 32U | __reduce_max_sync(kWholeWarp, low);
    });
  }

  __device__ uint64_t sum(uint64_t value) {
    return reduce(value, [](uint64_t total) {
#pragma unroll
      for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
        total += __shfl_xor_sync(kWholeWarp, total, distance);
      }
      return total;
    });
  }

  /// A radix select: each pass counts the values that share the digits found so far.
  template <typename ForEach>
  __device__ float kth_largest(int32_t k, const ForEach& for_each) {
    uint32_t found = 0;
#pragma unroll 1
    for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
      for_each_index(kDigits, [&](int32_t bin) { scratch_.counts[bin] = 0; });
      __syncthreads();
      for_each([&](float value) {
        const uint32_t digit = (to_order(value) ^ found) >> shift;
        if (digit < kDigits) {
          atomicAdd(&scratch_.counts[kDigits - 1 - digit], 1);
        }
      });
      __syncthreads();
      if (warp_index() == 0) {
        find_bin(k);
      }
      __syncthreads();
      found |= static_cast<uint32_t>(kDigits - 1 - scratch_.bins_above) << shift;
      k -= scratch_.values_above;
    }
    return from_order(found);
  }

 private:
  /// Segments whose loads a warp has in flight together.
  static constexpr int kBatch = 2;

  __device__ static int num_warps() { return static_cast<int>(blockDim.x) / kWarpSize; }

  /// Gives each segment that reaches above `floor` to one whole warp.
  template <typename Visit>
  __device__ void for_each_segment(float floor, const Visit& visit) const {
#pragma unroll 1
    for (int32_t first = warp_index(); first < num_segments(); first += num_warps() * kBatch) {
      bool wanted[kBatch];
      PackedRun<T> packed[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int32_t segment = first + i * num_warps();
        wanted[i] = segment < num_segments() && segments_[segment].max > floor;
        if (wanted[i]) {
          packed[i] = fetch_run(row_, vocab_size_, segment);
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int32_t segment = first + i * num_warps();
        if (wanted[i]) {
          Run run = unpack(packed[i]);
          if (adjuster_.row != nullptr) {
            run = adjust(run, first_token_of_run(segment), adjuster_);
          }
          visit(segment, run);
        }
      }
    }
  }

  /// 0 must be neutral to `over_warp`.
  template <typename OverWarp>
  __device__ uint64_t reduce(uint64_t value, const OverWarp& over_warp) {
    value = over_warp(value);
    if (lane_index() == 0) {
      scratch_.of_warp[warp_index()] = value;
    }
    __syncthreads();
    value = lane_index() < num_warps() ? scratch_.of_warp[lane_index()] : 0;
    __syncthreads();
    return over_warp(value);
  }

  /// One warp finds how many bins, and values, come before the bin with the `k`-th value.
  __device__ void find_bin(int32_t k) {
    constexpr int kLaneBins = kDigits / kWarpSize;
    const int32_t* counts = scratch_.counts + lane_index() * kLaneBins;
    int32_t own = 0;
#pragma unroll
    for (int i = 0; i < kLaneBins; ++i) {
      own += counts[i];
    }
    int32_t through = own;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int32_t earlier = __shfl_up_sync(kWholeWarp, through, distance);
      through += lane_index() >= distance ? earlier : 0;
    }
    int32_t before = through - own;
#pragma unroll
    for (int i = 0; i < kLaneBins; ++i) {
      if (before < k && k <= before + counts[i]) {
        scratch_.bins_above = lane_index() * kLaneBins + i;
        scratch_.values_above = before;
      }
      before += counts[i];
    }
  }

  const T* row_;
  int32_t vocab_size_;
  Adjuster adjuster_;
  SegmentSummary* segments_;
  BlockScratch& scratch_;
};

}  // namespace twinllm::kernels::sampling
