#pragma once

#include <cstdint>
#include <vector>

#include "base/attention_plan.h"

namespace twinllm {

/// The padded size of a whole step. One graph serves every step of a bucket.
struct StepBucket {
  int32_t num_tokens = 0;
  int32_t num_sequences = 0;
  int32_t num_logit_rows = 0;
  /// Every sequence has one new token and no prefix is attended to jointly.
  bool decode_only = false;

  bool operator==(const StepBucket&) const = default;

  [[nodiscard]] Bucket attention() const { return {num_tokens, num_sequences, decode_only}; }
  [[nodiscard]] bool holds(const StepBucket& step) const {
    return num_tokens >= step.num_tokens && num_sequences >= step.num_sequences &&
           num_logit_rows >= step.num_logit_rows && (step.decode_only || !decode_only);
  }
};

/// The buckets worth a graph, the cheapest first. `max_batch_size` is at most `max_num_tokens`.
std::vector<StepBucket> list_buckets(int32_t max_batch_size, int32_t max_num_tokens);

}  // namespace twinllm
