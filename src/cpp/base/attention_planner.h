#pragma once

#include <cstdint>
#include <span>

#include "base/attention_plan.h"
#include "base/attention_work.h"
#include "base/shared_prefixes.h"

namespace twinllm {

/// Turns the sequences of a step into the words of an `AttentionPlan`. Integers only: the caller
/// owns the memory and moves the words to the device.
///
/// A step calls `analyze`, picks a bucket that holds the result, then calls `write`.
class AttentionPlanner {
 public:
  explicit AttentionPlanner(const AttentionShape& shape);

  /// The most words that `write` needs for this bucket or any smaller one.
  [[nodiscard]] int64_t max_words(const Bucket& bucket) const;
  /// The device memory that kernels need for this bucket or any smaller one. It must start as
  /// zeros, and be the same size in every `view`.
  [[nodiscard]] int64_t workspace_bytes(const Bucket& bucket) const;

  /// Finds shared prefixes and returns the smallest bucket for the step. Tokens are laid out in
  /// the order of `sequences`, which must stay valid until `write`. It may be empty.
  Bucket analyze(std::span<const SequenceBlocks> sequences);
  /// Writes the analyzed step, padded to `bucket`, and returns the number of words to copy. A
  /// decode-only step may also be written to a general bucket.
  int64_t write(const Bucket& bucket, std::span<int32_t> words);

  /// The plan of any step of `bucket` whose words are at `words`, which is 16-byte aligned. The
  /// caller sets `owner` and `lease`.
  [[nodiscard]] AttentionPlan view(const Bucket& bucket, Device device, const int32_t* words,
                                   std::span<std::byte> workspace) const;

 private:
  AttentionShape shape_;
  std::span<const SequenceBlocks> sequences_;
  Bucket needed_;
  SharedPrefixes shared_;
  AttentionWork work_;
};

}  // namespace twinllm
