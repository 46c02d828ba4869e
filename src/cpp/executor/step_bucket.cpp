#include "executor/step_bucket.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace twinllm {
namespace {

/// Up to here a step's time goes into reading the weights, and padding costs little.
constexpr int32_t kFewTokens = 256;

/// Six sizes from one power of two to the next, so that at most a seventh of a step is padding.
int32_t next_large_size(int32_t size) {
  const auto power = static_cast<int32_t>(std::bit_floor(static_cast<uint32_t>(size)));
  return size + (size < power + power / 2 ? power / 8 : power / 4);
}

int32_t next_size(int32_t size, int32_t largest_gap) {
  return size < kFewTokens ? size + std::min(size, largest_gap) : next_large_size(size);
}

std::vector<int32_t> list_sizes(int32_t first, int32_t last, int32_t largest_gap) {
  std::vector<int32_t> sizes;
  for (int32_t size = first; size < last; size = next_size(size, largest_gap)) {
    sizes.push_back(size);
  }
  sizes.push_back(last);
  return sizes;
}

}  // namespace

std::vector<StepBucket> list_buckets(int32_t max_batch_size, int32_t max_num_tokens) {
  std::vector<StepBucket> buckets;
  for (const int32_t size : list_sizes(1, max_batch_size, 8)) {
    buckets.push_back({size, size, size, true});
  }
  // A step that decodes under a shared prefix is general too, and has as many rows as tokens.
  for (const int32_t size : list_sizes(8, max_num_tokens, 32)) {
    const int32_t sequences = std::min(size, max_batch_size);
    buckets.push_back({size, sequences, sequences, false});
  }
  std::ranges::sort(buckets, {}, [](const StepBucket& bucket) {
    return std::pair(bucket.num_tokens, !bucket.decode_only);
  });
  return buckets;
}

}  // namespace twinllm
