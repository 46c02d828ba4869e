#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/attention_plan.h"
#include "executor/step_bucket.h"
#include "kv_cache/block_copy.h"

namespace twinllm {

/// What another rank needs to run its share of a step. It has no tokens and no sampling settings,
/// since rank 0 alone embeds and samples, and nothing that depends on a rank's heads.
struct StepDescription {
  StepBucket bucket;
  BlockCopies copies;
  std::vector<int32_t> logit_rows;
  std::vector<SequenceBlocks> sequences;

  /// The block tables of the result point into `words`.
  static StepDescription from_words(std::span<const int32_t> words);
  [[nodiscard]] std::vector<int32_t> to_words() const;

  /// Refuses a step that would reach outside the pools, or outside buffers made for `largest`.
  void check(const AttentionShape& pool, int32_t num_host_blocks, const StepBucket& largest) const;
};

}  // namespace twinllm
